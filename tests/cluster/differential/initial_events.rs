//! Watches that begin with the present objects. nsmux serves streaming lists whether or not the
//! API server does, so where it does not, the measure is its watch with no resourceVersion.

use serde_json::Value;

use super::content::{self, Notice, assert_same};
use super::forms::*;
use super::scene::{Scene, TOTAL, Watches, next_frame};
use crate::support::*;

const STREAMING: &str = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan";

on_both_kinds!(
    a_watch_with_no_version_adds_every_object_first,
    a_streaming_list_ends_with_its_bookmark_and_goes_on,
    a_streaming_list_takes_every_version_form,
    initial_events_can_be_declined,
);

/// Checks that both begin with the same `count` frames, in any order.
async fn assert_same_start(pair: &mut Watches, count: usize) {
    let mut sides = Vec::new();
    for watch in [&mut pair.ours, &mut pair.theirs] {
        let mut frames = Vec::new();
        for _ in 0..count {
            frames.push(content::frame(&next_frame(&pair.what, watch).await));
        }
        frames.sort_by_cached_key(|frame| {
            frame
                .pointer("/object/metadata/resourceVersion")
                .unwrap_or(frame)
                .to_string()
        });
        sides.push(Value::from(frames));
    }
    assert_same(&pair.what, &sides[0], &sides[1]);
}

async fn a_watch_with_no_version_adds_every_object_first(scene: Scene) {
    let mut pairs = Vec::new();
    for form in FORMS {
        // The second finds the feed that the first started.
        for query in ["", "resourceVersion=0"] {
            let what = format!("the watch in {} with {query:?}", form.name);
            let ours = scene.our_watch(form, query).await;
            let mut pair = Watches::new(
                what,
                ours,
                their_watch_of_everything(&scene, form, "").await,
            );
            assert_same_start(&mut pair, TOTAL).await;
            pairs.push(pair);
        }
    }
    scene.assert_same_changes(&mut pairs).await;
}

/// The administrator's watch that first adds all objects, on any version of Kubernetes.
async fn their_watch_of_everything(scene: &Scene, form: Form, selectors: &str) -> Watch {
    scene
        .their_watch(form, &format!("{selectors}&resourceVersion=0"))
        .await
}

/// Checks a streaming list up to its end bookmark, whose resourceVersion it returns with the watches.
async fn streaming_list(
    scene: &Scene,
    form: Form,
    selectors: &str,
    options: &str,
    count: usize,
) -> (Watches, u64) {
    let query = format!("{selectors}&{options}&{STREAMING}&allowWatchBookmarks=true");
    let what = format!("the streaming list in {} with {query:?}", form.name);
    let ours = scene.our_watch(form, &query).await;
    let mut pair = Watches::new(
        what,
        ours,
        their_watch_of_everything(scene, form, selectors).await,
    );
    assert_same_start(&mut pair, count).await;

    let end = content::notice(&next_frame(&pair.what, &mut pair.ours).await);
    let end = end.unwrap_or_else(|| panic!("{}: too many objects", pair.what));
    assert_eq!(end.event, "BOOKMARK", "{}", pair.what);
    // In a Table the mark is on the row's object, so a row without one cannot carry it.
    assert!(
        end.ends_initial_events || form.query == "includeObject=None",
        "{}",
        pair.what
    );
    if scene.cluster.has_streaming_lists() && !form.is_table() {
        let mut theirs = scene.their_watch(form, &query).await;
        let their_end = loop {
            if let Some(notice) = content::notice(&next_frame(&pair.what, &mut theirs).await) {
                break notice;
            }
        };
        assert_eq!(
            end,
            Notice {
                number: end.number,
                ..their_end
            },
            "{}",
            pair.what
        );
    }
    (pair, end.number)
}

async fn a_streaming_list_ends_with_its_bookmark_and_goes_on(scene: Scene) {
    let mut pairs = Vec::new();
    for form in FORMS {
        let before = scene.cluster.revision().await;
        let (pair, end) = streaming_list(&scene, form, "", "", TOTAL).await;
        assert!(end >= before, "{}", pair.what);
        pairs.push(pair);
        pairs.push(scene.watches(form, &format!("resourceVersion={end}")).await);
    }
    pairs.push(
        streaming_list(&scene, JSON, "labelSelector=tier=web", "", 6)
            .await
            .0,
    );
    streaming_list(&scene, PROTOBUF, "labelSelector=tier=none", "", 0).await;

    for pair in &mut pairs {
        pair.skips_bookmarks = true;
    }
    scene.assert_same_changes(&mut pairs).await;
}

async fn a_streaming_list_takes_every_version_form(scene: Scene) {
    let written = rv(&scene.create(&scene.set[1], "z", "web").await);
    let at_least = format!("resourceVersion={written}");
    // The first starts the feed, so the others meet one.
    for options in [
        &at_least,
        "resourceVersion=",
        "resourceVersion=0",
        "resourceVersion=1",
        &at_least,
    ] {
        let (_, end) = streaming_list(&scene, JSON, "", options, TOTAL + 1).await;
        assert!(end >= written, "{options}");
    }
}

async fn initial_events_can_be_declined(scene: Scene) {
    let declined = "sendInitialEvents=false&resourceVersionMatch=NotOlderThan";
    let from = format!(
        "resourceVersion={}",
        rv(&scene.same_list(JSON, "", "").await)
    );
    let mut pairs = Vec::new();
    for version in [&from, "", "resourceVersion=0"] {
        let query = format!("{declined}&{version}");
        let ours = scene.our_watch(JSON, &query).await;
        pairs.push(Watches::new(
            query,
            ours,
            scene.their_watch(JSON, &from).await,
        ));
    }
    scene.assert_same_changes(&mut pairs).await;
}
