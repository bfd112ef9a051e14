use super::content;
use super::forms::*;
use super::scene::{Scene, TOTAL, exactly, next_frame};
use crate::support::*;

on_both_kinds!(
    a_list_is_the_administrators_in_every_form,
    selectors_mean_the_same,
    every_version_and_match_gives_a_true_list,
    a_cached_list_follows_changes,
    harmless_options_change_nothing,
    every_spelling_of_the_path_is_merged,
);

async fn a_list_is_the_administrators_in_every_form(scene: Scene) {
    for form in FORMS
        .into_iter()
        .chain([Form::new("YAML", "application/yaml")])
    {
        for options in ["", "resourceVersion=0"] {
            let list = scene.same_list(form, "", options).await;
            assert_eq!(items(&list).len(), TOTAL, "{form:?}");
            let none = scene
                .same_list(form, "labelSelector=tier=none", options)
                .await;
            assert_eq!(items(&none).len(), 0, "{form:?}");
        }
    }

    let in_order = |namespace| ["x", "x-y", "y"].map(|name| format!("{namespace}/{name}"));
    let expected: Vec<_> = scene.set.iter().flat_map(in_order).collect();
    assert_eq!(keys(&scene.our_list(JSON, "").await.ok()), expected);
    assert_eq!(
        scene.account.client().get(&scene.kind.all()).await.status,
        403
    );
}

#[tokio::test]
async fn a_whole_list_of_a_built_in_kind_is_the_same_bytes() {
    let scene = Scene::built_in().await;
    for form in [JSON, PROTOBUF] {
        let ours = scene.our_list(form, "").await;
        let theirs = scene
            .their_list(form, &exactly(rv(&content::list(&ours))))
            .await;
        assert_eq!(ours.body, theirs.body, "{form:?}");
    }
}

async fn selectors_mean_the_same(scene: Scene) {
    let [_, a, b] = &scene.set;
    let mut cases = vec![
        ("labelSelector=tier=web".to_owned(), 6),
        ("labelSelector=tier==db".into(), 3),
        ("labelSelector=tier!=web".into(), 3),
        ("labelSelector= tier in (web, db) ".into(), 9),
        ("labelSelector=tier notin (db),tier".into(), 6),
        ("labelSelector=!tier".into(), 0),
        ("fieldSelector=metadata.name=x".into(), 3),
        (
            "fieldSelector=metadata.name!=x&labelSelector=tier=web".into(),
            3,
        ),
        (format!("fieldSelector=metadata.namespace={a}"), 3),
        (format!("fieldSelector=metadata.namespace!={a}"), 6),
        (
            format!("fieldSelector=metadata.namespace={b},metadata.name=y"),
            1,
        ),
    ];
    if scene.kind == PODS {
        cases.push((
            "fieldSelector=status.phase=Pending,spec.nodeName=".into(),
            9,
        ));
        cases.push(("fieldSelector=spec.nodeName=elsewhere".into(), 0));
    }
    for (selectors, count) in cases {
        for (form, options) in [(JSON, ""), (JSON, "resourceVersion=0"), (TABLE, "")] {
            let list = scene.same_list(form, &selectors, options).await;
            assert_eq!(items(&list).len(), count, "{selectors}");
        }
    }
    // That namespace has objects, so an empty list would be false.
    let (all, outside) = (scene.kind.all(), &scene.outside);
    let path = format!("{all}?fieldSelector=metadata.namespace={outside}");
    assert_eq!(scene.client.get(&path).await.status, 403);
}

async fn every_version_and_match_gives_a_true_list(scene: Scene) {
    let [_, a, b] = &scene.set;
    let old = rv(&scene.same_list(JSON, "", "resourceVersion=0").await);
    scene.relabel(a, "x", "db").await;
    let new = rv(&scene.create(b, "z", "web").await);

    for form in [JSON, PROTOBUF, TABLE] {
        let latest = [
            String::new(),
            "resourceVersion=".into(),
            format!("resourceVersion={new}"),
            format!("resourceVersion={new}&resourceVersionMatch=NotOlderThan"),
            format!("resourceVersion={new}&resourceVersionMatch=NotOlderThan&limit=100"),
        ];
        for options in latest {
            let list = scene.same_list(form, "", &options).await;
            assert!(rv(&list) >= new, "{options}");
            assert_eq!(items(&list).len(), TOTAL + 1, "{options}");
        }
        // With a limit and no match, a resourceVersion has always meant exactly that one.
        for options in [
            exactly(old),
            exactly(old) + "&limit=100",
            format!("resourceVersion={old}&limit=100"),
        ] {
            let list = scene.same_list(form, "", &options).await;
            assert_eq!((rv(&list), items(&list).len()), (old, TOTAL), "{options}");
        }
        let any = [
            "resourceVersion=0".into(),
            "resourceVersion=0&resourceVersionMatch=NotOlderThan".into(),
            "resourceVersion=1".into(),
            format!("resourceVersion={old}&resourceVersionMatch=NotOlderThan"),
        ];
        // A cached list that is still taking in changes need not be a cut, so let it finish.
        let mut watch = scene
            .our_watch(form, &format!("resourceVersion={old}"))
            .await;
        for _ in 0..2 {
            next_frame(form.name, &mut watch).await;
        }
        for options in any {
            assert!(
                rv(&scene.same_list(form, "", &options).await) >= new,
                "{options}"
            );
        }
    }
}

/// The cache holds objects from watch events, which differ in form from a list's items.
async fn a_cached_list_follows_changes(scene: Scene) {
    let mut pairs = Vec::new();
    for form in FORMS {
        pairs.push(scene.list_and_watch(form, "").await);
    }
    scene.assert_same_changes(&mut pairs).await;
    for form in FORMS {
        let list = scene.same_list(form, "", "resourceVersion=0").await;
        assert_eq!(items(&list).len(), TOTAL + scene.set.len(), "{form:?}");
    }
}

async fn harmless_options_change_nothing(scene: Scene) {
    for options in [
        "watch=false",
        "watch=0",
        "watch=FALSE",
        "limit=0",
        "limit=-1",
        "limit=100&limit=1",
        "limit=1&resourceVersion=0",
        "continue=",
        "labelSelector=&fieldSelector=",
        "allowWatchBookmarks=true",
        "timeoutSeconds=60",
        "timeout=60s",
        "unknown=1&bare",
    ] {
        let theirs = content::list(&scene.their_list(JSON, options).await);
        assert_eq!(theirs["metadata"].get("continue"), None, "{options}");
        assert_eq!(
            items(&scene.same_list(JSON, "", options).await).len(),
            TOTAL,
            "{options}"
        );
    }

    // The API server indents for these two. nsmux need not, but must not be confused by it.
    let expected = scene.our_list(JSON, "").await.ok();
    let curl = scene.client.with_header("user-agent", "curl/8.0");
    for reply in [
        scene.our_list(JSON, "pretty=true").await,
        curl.get(&scene.kind.all()).await,
    ] {
        assert_eq!(reply.ok()["items"], expected["items"]);
    }
}

async fn every_spelling_of_the_path_is_merged(scene: Scene) {
    let (root, plural) = (scene.kind.root(), scene.kind.plural);
    let escaped = format!("%{:02x}{}", plural.as_bytes()[0], &plural[1..]);
    for path in [
        format!("{root}/{plural}"),
        format!("{root}/{plural}/"),
        format!("{root}/{escaped}"),
        format!("{}/{plural}", root.replace("/v1", "/%76%31")),
    ] {
        assert_eq!(scene.cluster.admin().get(&path).await.status, 200, "{path}");
        let ours = scene.client.get(&path).await;
        let list = scene.assert_true_list(&path, JSON, "", &ours).await;
        assert_eq!(items(&list).len(), TOTAL, "{path}");
    }
}
