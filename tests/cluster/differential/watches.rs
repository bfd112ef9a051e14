use std::time::{Duration, Instant};

use super::content::{self, Notice};
use super::forms::*;
use super::scene::{Scene, Watches};
use crate::support::*;

on_both_kinds!(
    objects_enter_and_leave_a_selection_alike,
    changes_between_a_list_and_its_watch_are_replayed,
    a_watch_resumes_from_any_event,
    a_watch_from_the_future_starts_there,
    every_spelling_of_a_watch_is_merged,
    a_watch_ends_cleanly_at_its_timeout,
    a_closing_bookmark_looks_the_same_and_can_be_resumed_from,
    a_table_has_its_columns_in_the_first_frame_only,
);

async fn objects_enter_and_leave_a_selection_alike(scene: Scene) {
    let mut pairs = Vec::new();
    for (form, selectors) in [
        (JSON, "labelSelector=tier=web"),
        (JSON, "labelSelector=tier notin (db)"),
        (JSON, "fieldSelector=metadata.name!=x"),
        (
            PROTOBUF,
            "labelSelector=tier=web&fieldSelector=metadata.name!=y",
        ),
        (TABLE, "labelSelector=tier=web"),
    ] {
        pairs.push(scene.list_and_watch(form, selectors).await);
    }
    let b = &scene.set[2];
    let mut one_namespace = scene
        .list_and_watch(JSON, &format!("fieldSelector=metadata.namespace={b}"))
        .await;

    scene.assert_same_changes(&mut pairs).await;
    one_namespace.assert_same_through("last-").await;
}

async fn changes_between_a_list_and_its_watch_are_replayed(scene: Scene) {
    for (form, namespace) in [JSON, PROTOBUF, TABLE].into_iter().zip(&scene.set) {
        // First with no feed for the query, then with one.
        for options in ["", "resourceVersion=0"] {
            let from = rv(&scene.same_list(form, "", options).await);
            let last = scene.change(namespace).await;
            let mut pair = scene
                .watches(form, &format!("resourceVersion={from}"))
                .await;
            pair.assert_same_through(&last).await;
        }
    }
}

async fn a_watch_resumes_from_any_event(scene: Scene) {
    let mut pair = scene.list_and_watch(JSON, "").await;
    let mut events = Vec::new();
    let mut last = String::new();
    for namespace in &scene.set {
        last = scene.change(namespace).await;
        events.extend(pair.ours.until(|event| event.key().ends_with(&last)).await);
    }
    drop(pair);

    events.pop();
    for event in events {
        let mut pair = scene
            .watches(JSON, &format!("resourceVersion={}", event.rv()))
            .await;
        pair.assert_same_through(&last).await;
    }
}

async fn a_watch_from_the_future_starts_there(scene: Scene) {
    let [_, a, b] = &scene.set;
    let from = rv(&scene.same_list(JSON, "", "").await) + 200;
    let mut pair = scene
        .watches(JSON, &format!("resourceVersion={from}"))
        .await;
    scene.change(a).await;
    while scene.cluster.nudge().await < from {}
    // Other tests write too, so some of a's changes may be past `from`.
    let marker = unique("marker");
    scene.create(a, &marker, "web").await;
    pair.assert_same_through(&marker).await;
    pair.assert_same_through(&scene.change(b).await).await;
}

async fn every_spelling_of_a_watch_is_merged(scene: Scene) {
    let (root, plural) = (scene.kind.root(), scene.kind.plural);
    let from = format!(
        "resourceVersion={}",
        rv(&scene.same_list(JSON, "", "").await)
    );
    let mut pairs = Vec::new();
    for path in [
        format!("{root}/{plural}?watch=true&{from}"),
        format!("{root}/{plural}?watch=True&{from}"),
        format!("{root}/{plural}?watch=yes&{from}"),
        format!("{root}/{plural}?watch&{from}"),
        format!("{root}/{plural}/?watch=1&{from}&limit=1"),
        format!("{root}/{plural}?%77atch=1&{from}&timeoutSeconds=0"),
        format!("{root}/watch/{plural}?{from}"),
        format!("{root}/watch/{plural}/?{from}&watch=false"),
    ] {
        let theirs = format!("{path}&labelSelector={}", scene.label);
        let theirs = scene.cluster.admin().watch(&theirs).await;
        pairs.push(Watches::new(
            path.clone(),
            scene.client.watch(&path).await,
            theirs,
        ));
    }
    scene.assert_same_changes(&mut pairs).await;
}

async fn a_watch_ends_cleanly_at_its_timeout(scene: Scene) {
    let from = rv(&scene.same_list(JSON, "", "").await);
    let start = Instant::now();
    let mut pair = scene
        .watches(JSON, &format!("resourceVersion={from}&timeoutSeconds=3"))
        .await;
    // Neither sends a bookmark, since none was asked for.
    assert_eq!(pair.ours.rest().await.len(), 0);
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert_eq!(pair.theirs.rest().await.len(), 0);
}

/// The last frame of a watch, once it has ended cleanly, if that is a notice.
async fn last_notice(mut watch: Watch) -> Option<Notice> {
    let mut last = None;
    loop {
        match watch.frame_within(PATIENCE).await {
            Ok(frame) => last = content::notice(&frame),
            Err(Stop::Ended) => return last,
            Err(stop) => panic!("the watch did not end cleanly: {stop:?}"),
        }
    }
}

async fn a_closing_bookmark_looks_the_same_and_can_be_resumed_from(scene: Scene) {
    let check = async |form: Form| {
        let from = rv(&scene.same_list(form, "", "").await);
        let written = rv(&scene.create(&scene.set[0], &unique("new"), "web").await);
        let query = format!("resourceVersion={from}&allowWatchBookmarks=true&timeoutSeconds=3");
        // A busy API server may miss the moment for its bookmark, or be slow to bring the event.
        let closing = async |watch| {
            last_notice(watch)
                .await
                .filter(|notice| notice.number >= written)
        };
        let (ours, theirs) = tokio::join!(
            eventually("nsmux's bookmark", async || closing(
                scene.our_watch(form, &query).await
            )
            .await),
            eventually("the API server's bookmark", async || closing(
                scene.their_watch(form, &query).await
            )
            .await),
        );
        assert_eq!(
            ours,
            Notice {
                number: ours.number,
                ..theirs
            },
            "{form:?}"
        );
        ours.number
    };
    let marks = futures::future::join_all(FORMS.map(check)).await;

    let last = scene.change(&scene.set[0]).await;
    for (form, mark) in FORMS.into_iter().zip(marks) {
        let mut pair = scene
            .watches(form, &format!("resourceVersion={mark}"))
            .await;
        pair.assert_same_through(&last).await;
    }
}

async fn a_table_has_its_columns_in_the_first_frame_only(scene: Scene) {
    let table = scene.same_list(TABLE, "", "").await;
    let mut watches = Vec::new();
    for query in ["", &format!("resourceVersion={}", rv(&table))] {
        watches.push(scene.our_watch(TABLE, query).await);
    }
    let last = scene.change(&scene.set[0]).await;
    for mut watch in watches {
        let events = watch.until(|event| event.key().ends_with(&last)).await;
        let columns = |event: &Event| event.object["columnDefinitions"].clone();
        assert_eq!(columns(&events[0]), table["columnDefinitions"]);
        assert!(events[1..].iter().all(|event| columns(event).is_null()));
    }
}

/// Only a custom kind will do: the API server's history of the others starts with the cluster's.
#[tokio::test]
async fn a_watch_from_the_distant_past_gets_410_in_its_stream() {
    let scene = Scene::custom().await;
    for form in FORMS {
        scene.same_list(form, "", "").await;
        let pair = scene.watches(form, "resourceVersion=1").await;
        let theirs = last_notice(pair.theirs).await.unwrap();
        assert_eq!((theirs.event.as_str(), theirs.number), ("ERROR", 410));
        assert_eq!(last_notice(pair.ours).await, Some(theirs), "{form:?}");
    }

    let mut pair = scene.watches(JSON, "resourceVersion=1").await;
    let (ours, theirs) = (pair.ours.next().await, pair.theirs.next().await);
    for field in ["status", "reason"] {
        assert_eq!(ours.object[field], theirs.object[field]);
    }
}
