use serde_json::Value;

use super::content::{self, assert_same};
use super::forms::*;
use super::scene::{Scene, TOTAL, exactly};
use crate::support::*;

on_both_kinds!(
    pages_add_up_to_the_list_at_their_version,
    changes_between_pages_do_not_show,
);

/// Follows the continue tokens after `first`.
async fn pages(first: Value, get: impl AsyncFn(&str) -> Reply) -> Vec<Value> {
    let mut pages = vec![first];
    while let Some(token) = pages[pages.len() - 1]["metadata"]["continue"].as_str() {
        assert!(pages.len() <= TOTAL, "the pages do not end");
        let page = content::list(&get(&format!("continue={token}")).await);
        pages.push(page);
    }
    pages
}

async fn assert_pages_add_up(
    scene: &Scene,
    form: Form,
    selectors: &str,
    limit: usize,
    first: Value,
) {
    let what = format!("pages of {limit} in {} with {selectors:?}", form.name);
    let query = format!("{selectors}&limit={limit}");
    let pages = pages(first, async |token| {
        scene.our_list(form, &format!("{query}&{token}")).await
    })
    .await;
    let at = exactly(rv(&pages[0]));
    let theirs = content::list(&scene.their_list(form, &format!("{selectors}&{at}")).await);

    let expected: Vec<_> = items(&theirs).chunks(limit).collect();
    assert_eq!(pages.len(), expected.len(), "{what}");
    for (page, expected) in pages.iter().zip(expected) {
        assert_same(&what, &items(page).into(), &expected.into());
        assert_eq!(rv(page), rv(&theirs), "{what}");
        for field in ["apiVersion", "kind", "columnDefinitions"] {
            assert_same(&what, &page[field], &theirs[field]);
        }
    }
}

async fn pages_add_up_to_the_list_at_their_version(scene: Scene) {
    let every_form = FORMS.map(|form| (form, "", 4));
    let every_edge = [1, 3, TOTAL - 1, TOTAL, TOTAL + 1].map(|limit| (JSON, "", limit));
    let selected = [
        (JSON, "labelSelector=tier=web", 4),
        (TABLE, "fieldSelector=metadata.name=y", 1),
    ];
    for (form, selectors, limit) in every_form.into_iter().chain(every_edge).chain(selected) {
        let first = content::list(
            &scene
                .our_list(form, &format!("{selectors}&limit={limit}"))
                .await,
        );
        assert_pages_add_up(&scene, form, selectors, limit, first).await;
    }
}

async fn changes_between_pages_do_not_show(scene: Scene) {
    let first = content::list(&scene.our_list(JSON, "limit=2").await);
    for namespace in &scene.set {
        scene.change(namespace).await;
        scene.delete(namespace, "y").await;
    }
    // A client may ask for a page again, and with another limit.
    let token = first["metadata"]["continue"].as_str().unwrap();
    let rest = content::list(&scene.our_list(JSON, &format!("continue={token}")).await);
    assert_eq!((rv(&rest), items(&rest).len()), (rv(&first), TOTAL - 2));
    assert_pages_add_up(&scene, JSON, "", 2, first.clone()).await;

    let exact = content::list(
        &scene
            .our_list(JSON, &format!("limit=5&{}", exactly(rv(&first))))
            .await,
    );
    assert_eq!(rv(&exact), rv(&first));
    assert_pages_add_up(&scene, JSON, "", 5, exact).await;
}

/// The API server counts only when there is no selector, so here the set holds all of the kind.
#[tokio::test]
async fn the_count_of_remaining_items_is_the_same() {
    let cluster = Cluster::shared().await;
    let kind = cluster.custom_kind().await;
    let scene = Scene::empty(cluster, kind).await;
    for name in ["x", "y"] {
        for namespace in &scene.set {
            scene.create(namespace, name, "web").await;
        }
    }

    for form in [JSON, TABLE, FORMS[FORMS.len() - 1]] {
        for query in ["limit=4", "limit=1", "limit=4&labelSelector=tier"] {
            let mut counts = Vec::new();
            for client in [&scene.client, scene.cluster.admin()] {
                let get = async |token: &str| {
                    form.lister(client)
                        .get(&scene.ours(form, &format!("{query}&{token}")))
                        .await
                };
                let pages = pages(content::list(&get("").await), get).await;
                let count = |page: &Value| page["metadata"]["remainingItemCount"].as_u64();
                counts.push(pages.iter().map(count).collect::<Vec<_>>());
            }
            assert!(counts[1].len() > 1);
            assert_eq!(counts[0], counts[1], "{query} in {}", form.name);
        }
    }
}
