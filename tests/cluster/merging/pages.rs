//! What a page costs, and what it is worth to the watch that follows it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::scene::*;
use crate::support::hop::{Fault, Hop, Requests};
use crate::support::*;

fn token(page: &Value) -> &str {
    page["metadata"]["continue"].as_str().unwrap_or_default()
}

fn remaining(page: &Value) -> Option<usize> {
    page["metadata"]["remainingItemCount"]
        .as_u64()
        .map(|count| count as usize)
}

/// Gives the keys in list order.
async fn create_many(cluster: &Cluster, namespace: &str, count: usize) -> Vec<String> {
    let names = || (0..count).map(|index| format!("x{index:04}"));
    let create = async |name: String| {
        cluster
            .admin()
            .create(CONFIGMAPS, namespace, named(&name))
            .await;
    };
    stream::iter(names()).for_each_concurrent(8, create).await;
    names().map(|name| format!("{namespace}/{name}")).collect()
}

#[tokio::test]
async fn a_page_reads_about_a_page_and_only_the_first_counts() {
    const SIZES: [usize; 12] = [0, 30, 1, 0, 0, 7, 3, 40, 0, 10, 2, 0];
    const LIMIT: usize = 10;
    let cluster = Cluster::shared().await;
    let stems = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let (account, mut set) = cluster.tenant(stems, &[CONFIGMAPS]).await;
    set.sort();
    let mut expected = Vec::new();
    for (namespace, size) in set.iter().zip(SIZES) {
        expected.extend(create_many(&cluster, namespace, size).await);
    }
    let hop = Hop::start(&cluster).await;
    let (lists, read) = (Requests::lists(CONFIGMAPS), Arc::new(AtomicUsize::new(0)));
    let tally = read.clone();
    let count = move |list: &mut Value| {
        tally.fetch_add(
            list["items"].as_array().map_or(0, Vec::len),
            Ordering::Relaxed,
        );
    };
    let _rule = hop.on(lists.clone(), Fault::RewriteReply(Arc::new(count)));
    let nsmux = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = nsmux.namespaces(&set).start().await;

    let (mut next, mut left) = (String::new(), expected.len());
    for chunk in expected.chunks(LIMIT) {
        hop.forget();
        let path = format!("{}?limit={LIMIT}&continue={next}", CONFIGMAPS.all());
        let page = nsmux.client().list(&path).await;
        left -= chunk.len();
        assert_eq!(keys(&page), chunk);
        assert_eq!(remaining(&page), (left > 0).then_some(left));

        let asked = hop.seen(&lists);
        assert!(
            read.swap(0, Ordering::Relaxed) <= 2 * LIMIT + set.len(),
            "{asked:?}"
        );
        let counts = |accept: &str| accept.contains("PartialObjectMetadata");
        let counted = asked
            .iter()
            .any(|list| list.header("accept").is_some_and(counts));
        // If the round trip is long, as on a busy machine, the first page's reads tell the count too.
        assert!(!counted || next.is_empty(), "{asked:?}");
        let is_free = async || nsmux.metric("nsmux_cache_bytes", &[]).await == 0.0;
        until("nothing to be held", is_free).await;
        next = token(&page).into();
    }
    assert_eq!(next, "");
}

#[tokio::test]
async fn a_list_that_does_not_fit_into_the_cache_can_be_read_in_pages() {
    let scene = Scene::start(&["--max-cache-bytes=100KiB"]).await;
    let all = [
        (&scene.a, "w"),
        (&scene.a, "x"),
        (&scene.b, "y"),
        (&scene.b, "z"),
    ];
    for (namespace, name) in all {
        scene.create(namespace, name).await;
        scene.fill(namespace, name, 60 << 10).await;
    }
    let mut next = String::new();
    for (_, name) in all {
        let page = scene.list(&format!("limit=1&continue={next}")).await;
        assert_eq!(names(&page), [name]);
        next = token(&page).into();
    }
    assert_eq!(next, "");
}

#[tokio::test]
async fn a_large_namespace_is_read_in_pages_at_one_revision() {
    let scene = Scene::start(&[]).await;
    let expected = create_many(&scene.cluster, &scene.a, 510).await;
    let later = scene
        .lists()
        .that("continue", |seen| seen.parameter("continue").is_some());
    let hold = scene.hop.on(later.clone(), Fault::HoldRequest);
    let (list, ()) = tokio::join!(scene.list(""), async {
        scene.hop.until_seen(&later, 1).await;
        scene.create(&scene.a, "y").await;
        drop(hold);
    });
    assert_eq!(keys(&list), expected);
    let asked = scene.hop.seen(&scene.lists().within(&scene.a));
    assert_eq!(asked.len(), 2, "{asked:?}");
    assert!(asked.iter().all(|list| list.parameter("limit").is_some()));
    expect(&mut scene.resume(rv(&list)).await, &["ADDED y"]).await;
}

#[tokio::test]
async fn the_count_is_exact_under_a_selector_of_the_set() {
    let config = scratch().join("nsmux.yaml");
    let kinds = "sets: {default: {kinds: {configmaps: {fieldSelector: metadata.name!=x0001}}}}";
    std::fs::write(&config, kinds).unwrap();
    let scene = Scene::start(&["--config", config.to_str().unwrap()]).await;
    for namespace in [&scene.a, &scene.b] {
        create_many(&scene.cluster, namespace, 5).await;
    }
    let mut next = String::new();
    for left in [Some(5), Some(2), None] {
        let page = scene.list(&format!("limit=3&continue={next}")).await;
        assert_eq!(remaining(&page), left);
        next = token(&page).into();
    }
    assert_eq!(next, "");
}

#[tokio::test]
async fn a_count_that_is_too_low_does_not_end_the_list() {
    let scene = Scene::start(&[]).await;
    let expected = create_many(&scene.cluster, &scene.a, 5).await;
    let estimate = |list: &mut Value| list["metadata"]["remainingItemCount"] = 1.into();
    let _rule = scene
        .hop
        .on(scene.lists(), Fault::RewriteReply(Arc::new(estimate)));
    let mut next = String::new();
    for key in expected {
        let page = scene.list(&format!("limit=1&continue={next}")).await;
        assert_eq!(keys(&page), [key]);
        next = token(&page).into();
    }
    assert_eq!(next, "");
}

#[tokio::test]
async fn a_watch_from_a_paged_list_is_served_though_a_later_list_s_watch_came_first() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.a, "x").await;
    scene.create(&scene.b, "y").await;
    let first = scene.list("limit=1").await;
    scene
        .cluster
        .admin()
        .delete(CONFIGMAPS, &scene.b, "y")
        .await;
    let _later = scene.follow().await;
    let second = scene.list(&format!("continue={}", token(&first))).await;
    assert_eq!((names(&second), rv(&second)), (vec!["y"], rv(&first)));
    expect(&mut scene.resume(rv(&first)).await, &["DELETED y"]).await;
}
