//! A list from memory carries the highest resourceVersion, and may lack a change below it.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::Value;

use super::scene::*;
use crate::support::hop::Rule;
use crate::support::*;

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// The resourceVersion of a list that lacks `late`, which the rule still keeps from nsmux.
async fn incomplete_list(scene: &Scene) -> (Watch, Rule, u64) {
    let mut watch = scene.follow().await;
    let stall = scene.stall(&scene.b);
    scene.create(&scene.b, "late").await;
    scene.create(&scene.a, "early").await;
    expect(&mut watch, &["ADDED early"]).await;
    let list = scene.list("resourceVersion=0").await;
    assert_eq!(names(&list), ["early"]);
    (watch, stall, rv(&list))
}

async fn watch_from(client: &Client, path: &str, query: &str, from: u64) -> Watch {
    client
        .watch(&format!("{path}?watch=1&resourceVersion={from}&{query}"))
        .await
}

#[tokio::test]
async fn any_other_query_brings_what_the_list_lacked() {
    for arrives_first in [false, true] {
        let scene = Scene::start(&[]).await;
        let (mut first, stall, from) = incomplete_list(&scene).await;
        let stall = (!arrives_first).then_some(stall);
        if arrives_first {
            expect(&mut first, &["ADDED late"]).await;
        }
        let (json, all) = (&scene.client, CONFIGMAPS.all());
        let watches = tokio::join!(
            watch_from(json, &all, "labelSelector=!other", from),
            watch_from(json, &all, "fieldSelector=metadata.name!=other", from),
            async { watch_from(&json.accept(METADATA), &all, "", from).await },
            async { watch_from(json, &CONFIGMAPS.within(&scene.b), "", from).await },
        );
        drop(stall);
        for mut watch in <[Watch; 4]>::from(watches) {
            let events = watch.until(|event| brief(event) != "ADDED early").await;
            assert_eq!(events.last().map(brief).as_deref(), Some("ADDED late"));
        }
    }
}

#[tokio::test]
async fn a_namespace_in_which_the_list_lacked_nothing_is_watched_from_its_version() {
    let scene = Scene::start(&[]).await;
    let (_first, _stall, from) = incomplete_list(&scene).await;
    let mut watch = watch_from(&scene.client, &CONFIGMAPS.within(&scene.a), "", from).await;
    scene.create(&scene.a, "next").await;
    expect(&mut watch, &["ADDED next"]).await;
}

#[tokio::test]
async fn after_a_restart_a_watch_of_one_namespace_from_the_list_gets_a_410() {
    let mut scene = Scene::start(&[]).await;
    let (_first, stall, from) = incomplete_list(&scene).await;
    scene.nsmux.restart().await;
    drop(stall);
    let (client, of_b) = (scene.nsmux.client(), CONFIGMAPS.within(&scene.b));
    expect_expired(&mut watch_from(&client, &of_b, "", from).await).await;

    // This waits for the revision to move past all that the last process can have handed out.
    client.list(&CONFIGMAPS.all()).await;
    let mut watch = watch_from(&client, &of_b, "", rv(&client.list(&of_b).await)).await;
    scene.create(&scene.b, "next").await;
    expect(&mut watch, &["ADDED next"]).await;
}

#[tokio::test]
async fn an_informer_that_resumes_at_the_version_of_a_whole_list_pays_nothing() {
    let scene = Scene::start(&[]).await;
    let (mut first, mut other) = (
        scene.follow().await,
        scene.watch("labelSelector=!other").await,
    );
    scene.create(&scene.b, "x").await;
    for watch in [&mut first, &mut other] {
        expect(watch, &["ADDED x"]).await;
    }
    let last = scene.create(&scene.a, "y").await;
    for watch in [&mut first, &mut other] {
        expect(watch, &["ADDED y"]).await;
    }
    assert_eq!(names(&scene.list("resourceVersion=0").await), ["y", "x"]);

    let mut resumed = watch_from(
        &scene.client,
        &CONFIGMAPS.all(),
        "labelSelector=!other",
        last,
    )
    .await;
    scene.assert_live(&mut resumed).await;
    assert_eq!(scene.metric("nsmux_expired_total").await, 0);
}

#[tokio::test]
async fn under_load_a_list_and_another_querys_watch_have_every_object_between_them() {
    const EACH: usize = 15;
    let scene = Scene::start(&[]).await;
    // In this order, no list is older than the other query's feed.
    let _feeds = (
        scene.watch("labelSelector=!other").await,
        scene.follow().await,
    );
    let write = async |(writer, namespace): (usize, &String)| {
        for count in 0..EACH {
            let _stall = (writer == 1 && count % 3 == 0).then(|| scene.stall(namespace));
            scene.create(namespace, &format!("w{writer}-{count}")).await;
        }
    };
    let writers = [&scene.a, &scene.b].into_iter().cycle().take(6).enumerate();
    let mut lists: Vec<Value> = Vec::new();
    let read = until("a list with every object", async || {
        lists.push(scene.list("resourceVersion=0").await);
        lists
            .last()
            .is_some_and(|list| items(list).len() == 6 * EACH)
    });
    tokio::join!(join_all(writers.map(write)), read);

    for list in &lists {
        let mut held: BTreeSet<_> = names(list).into_iter().map(String::from).collect();
        let mut watch = watch_from(
            &scene.client,
            &CONFIGMAPS.all(),
            "labelSelector=!other",
            rv(list),
        )
        .await;
        while held.len() < 6 * EACH {
            let event = watch.next_change().await;
            assert_eq!(event.kind, "ADDED", "{event:?}");
            held.insert(name(&event.object).into());
        }
    }
}
