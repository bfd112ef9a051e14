//! A namespace that fails never turns into a shorter list.

use std::sync::Arc;

use super::scene::*;
use crate::support::hop::{Cut, Fault};
use crate::support::*;

/// Every way to ask for the objects, while no feed holds them.
async fn replies(scene: &Scene) -> Vec<Reply> {
    let list = async |query| scene.get(query).await;
    let watch = async |query| match scene.try_watch(query).await {
        Ok(mut watch) => panic!("{query:?} was served: {:?}", watch.next().await),
        Err(reply) => reply,
    };
    let replies = tokio::join!(
        list(""),
        list("resourceVersion=0"),
        list("limit=1"),
        watch(""),
        watch(STREAMING_LIST)
    );
    <[Reply; 5]>::from(replies).into()
}

async fn scene_with_objects() -> Scene {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.a, "x").await;
    scene.create(&scene.b, "y").await;
    scene
}

#[tokio::test]
async fn a_failing_namespace_gives_a_5xx_that_names_it() {
    let scene = scene_with_objects().await;
    let not_a_list = Fault::RewriteReply(Arc::new(|list| *list = "junk".into()));
    let faults = [
        ("500", Fault::Answer(500)),
        ("503", Fault::Answer(503)),
        ("reset", Fault::Reset),
        ("empty", Fault::Cut(Cut::End)),
        ("cut", Fault::Cut(Cut::InsideFrame)),
        ("short", Fault::Cut(Cut::EndInsideFrame)),
        ("junk", not_a_list),
    ];
    // The first namespace is read alone, and the others at its revision.
    for namespace in [&scene.a, &scene.b] {
        for (case, fault) in faults.clone() {
            let _rule = scene.hop.on(scene.reads().within(namespace), fault);
            for reply in replies(&scene).await {
                assert!((500..600).contains(&reply.status), "{case}: {reply:?}");
                assert!(reply.message().contains(namespace), "{case}: {reply:?}");
            }
        }
    }
    assert!(scene.metric("nsmux_upstream_errors_total").await > 0);
    assert_eq!(names(&scene.list("").await), ["x", "y"]);
    assert_eq!(names(&scene.list("resourceVersion=0").await), ["x", "y"]);
}

#[tokio::test]
async fn a_namespace_that_answers_404_is_not_taken_for_empty() {
    let scene = scene_with_objects().await;
    let reads = scene.reads().within(&scene.b);
    let _rule = scene.hop.on(reads, Fault::Answer(404));
    for reply in replies(&scene).await {
        assert!(reply.status >= 400, "{reply:?}");
    }
}

#[tokio::test]
async fn a_namespace_that_is_throttled_for_long_gives_the_client_its_retry_after() {
    let scene = scene_with_objects().await;
    let reads = scene.reads().within(&scene.b);
    let _rule = scene.hop.on(reads, Fault::AnswerLater(429, 60));
    for reply in replies(&scene).await {
        assert_eq!(reply.status, 429, "{reply:?}");
        assert_eq!(reply.header("retry-after"), Some("60"));
    }
}

#[tokio::test]
async fn a_later_page_fails_with_its_namespace_and_can_be_asked_for_again() {
    let scene = scene_with_objects().await;
    let first = scene.list("limit=1").await;
    let token = first["metadata"]["continue"].as_str().expect("a token");
    let second = format!("limit=1&continue={token}");
    let rule = scene
        .hop
        .on(scene.reads().within(&scene.b), Fault::Answer(500));
    assert_eq!(scene.get(&second).await.status, 500);
    drop(rule);
    assert_eq!(names(&scene.list(&second).await), ["y"]);
}

#[tokio::test]
async fn a_list_starts_again_if_its_revision_expires_on_the_way() {
    let scene = scene_with_objects().await;
    let lists = scene.lists().within(&scene.b);
    let pinned = std::sync::OnceLock::new();
    let at_first_revision = lists.that("ask for the first revision", move |seen| {
        let asked = seen.parameter("resourceVersion");
        *pinned.get_or_init(|| asked.clone()) == asked
    });
    let hold = scene.hop.on(at_first_revision.clone(), Fault::HoldRequest);
    let _expired = scene.hop.on(at_first_revision.clone(), Fault::Answer(410));
    let (list, ()) = tokio::join!(scene.list(""), async {
        scene.hop.until_seen(&at_first_revision, 1).await;
        scene.create(&scene.a, "z").await;
        drop(hold);
    });
    assert_eq!(names(&list), ["x", "z", "y"]);
}
