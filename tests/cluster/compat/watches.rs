//! The behaviours that Kubernetes conformance asks of watches, with the objects in several namespaces.

use futures::future::join_all;
use serde_json::{Value, json};

use super::stage::Stage;
use crate::support::*;

struct Scene {
    stage: Stage,
    nsmux: Nsmux,
}

impl Scene {
    async fn new() -> Self {
        Self::with_flags(&[]).await
    }

    async fn with_flags(flags: &[&str]) -> Self {
        let stage = Stage::new(&[CONFIGMAPS]).await;
        let nsmux = stage.nsmux(flags).await;
        Self { stage, nsmux }
    }

    /// Watches the ConfigMaps of these teams, from `from` or else from the present state.
    async fn watch(&self, teams: &str, from: Option<u64>) -> Watch {
        let from = from.map(|rv| rv.to_string()).unwrap_or_default();
        let path = format!("{}&watch=1&resourceVersion={from}", of_teams(teams));
        self.nsmux.client().watch(&path).await
    }

    async fn list_version(&self, teams: &str) -> u64 {
        rv(&self.nsmux.client().list(&of_teams(teams)).await)
    }

    async fn create(&self, namespace: &str, name: &str, team: &str) -> Value {
        let object = json!({"metadata": {"name": name, "labels": {"team": team}}});
        self.stage
            .cluster
            .admin()
            .create(CONFIGMAPS, namespace, object)
            .await
    }

    async fn patch(&self, namespace: &str, name: &str, patch: Value) -> Value {
        self.stage
            .cluster
            .admin()
            .patch(CONFIGMAPS, namespace, name, patch)
            .await
    }

    async fn update(&self, namespace: &str, name: &str, step: usize) -> Value {
        self.patch(namespace, name, json!({"data": {"step": step.to_string()}}))
            .await
    }

    async fn relabel(&self, namespace: &str, name: &str, team: &str) -> Value {
        self.patch(
            namespace,
            name,
            json!({"metadata": {"labels": {"team": team}}}),
        )
        .await
    }

    async fn delete(&self, namespace: &str, name: &str) {
        self.stage
            .cluster
            .admin()
            .delete(CONFIGMAPS, namespace, name)
            .await;
    }
}

fn of_teams(teams: &str) -> String {
    format!("{}?labelSelector=team+in+({teams})", CONFIGMAPS.all())
}

async fn expect(watch: &mut Watch, kind: &str, object: &Value) {
    let event = watch.next_change().await;
    assert_eq!((event.kind.as_str(), &event.object), (kind, object));
}

async fn expect_deleted(watch: &mut Watch, namespace: &str, name: &str) {
    let event = watch.next_change().await;
    assert_eq!(event.summary(), format!("DELETED {namespace}/{name}"));
}

/// Only the order within a namespace is promised, so this takes the namespaces one by one.
async fn changes_by_namespace(watch: &mut Watch, count: usize) -> Vec<String> {
    let mut events = watch.changes(count).await;
    events.sort_by_key(Event::key);
    let describe = |event: &Event| format!("{} {}", event.summary(), event.object["data"]["step"]);
    events.iter().map(describe).collect()
}

fn updated_then_deleted(namespaces: [&str; 2], step: usize) -> Vec<String> {
    let events =
        |namespace| ["MODIFIED", "DELETED"].map(|kind| format!("{kind} {namespace}/x \"{step}\""));
    namespaces.into_iter().flat_map(events).collect()
}

#[tokio::test]
async fn each_watcher_sees_the_adds_updates_and_deletes_that_its_selector_matches() {
    let scene = Scene::new().await;
    let mut red = scene.watch("red", None).await;
    let mut blue = scene.watch("blue", None).await;
    let mut both = scene.watch("red,blue", None).await;

    // A stray event would stand before the expected one in the second round.
    for _ in 0..2 {
        for (team, own) in [("red", &mut red), ("blue", &mut blue)] {
            scene
                .create(&scene.stage.outside, &unique(team), team)
                .await;
            for namespace in scene.stage.set() {
                let created = scene.create(namespace, team, team).await;
                let first = scene.update(namespace, team, 1).await;
                let second = scene.update(namespace, team, 2).await;
                scene.delete(namespace, team).await;
                for watch in [&mut *own, &mut both] {
                    expect(watch, "ADDED", &created).await;
                    expect(watch, "MODIFIED", &first).await;
                    expect(watch, "MODIFIED", &second).await;
                    expect_deleted(watch, namespace, team).await;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_watch_from_the_version_of_a_past_write_sees_only_what_followed() {
    let scene = Scene::new().await;
    scene.list_version("red").await;
    let mut written = 0;
    for namespace in scene.stage.set() {
        scene.create(namespace, "x", "red").await;
        written = rv(&scene.update(namespace, "x", 1).await);
    }
    for namespace in scene.stage.set() {
        scene.update(namespace, "x", 2).await;
        scene.delete(namespace, "x").await;
    }

    let mut watch = scene.watch("red", Some(written)).await;
    assert_eq!(
        changes_by_namespace(&mut watch, 4).await,
        updated_then_deleted(scene.stage.set(), 2)
    );
}

/// Here nsmux departs from conformance: an earlier process may have handed that version out with
/// another namespace's event still on its way.
#[tokio::test]
async fn a_watch_from_before_the_first_read_of_a_resource_is_told_to_start_again() {
    let scene = Scene::new().await;
    let written = rv(&scene.create(&scene.stage.a, "x", "red").await);
    scene.create(&scene.stage.b, "x", "red").await;

    let events = scene.watch("red", Some(written)).await.rest().await;
    let codes: Vec<_> = events.iter().map(Event::error_code).collect();
    assert_eq!(codes, [Some(410)]);
}

#[tokio::test]
async fn a_watch_goes_on_from_the_last_version_that_a_closed_one_saw() {
    let scene = Scene::new().await;
    let mut closed = scene.watch("red", None).await;
    for namespace in scene.stage.set() {
        scene.create(namespace, "x", "red").await;
        scene.update(namespace, "x", 1).await;
    }
    let last = closed.changes(4).await[3].rv();
    drop(closed);

    for namespace in scene.stage.set() {
        scene.update(namespace, "x", 2).await;
    }
    let mut resumed = scene.watch("red", Some(last)).await;
    for namespace in scene.stage.set() {
        scene.delete(namespace, "x").await;
    }
    assert_eq!(
        changes_by_namespace(&mut resumed, 4).await,
        updated_then_deleted(scene.stage.set(), 2)
    );
}

#[tokio::test]
async fn an_object_that_stops_matching_is_deleted_and_is_added_when_it_matches_again() {
    let scene = Scene::new().await;
    let mut watch = scene.watch("red", None).await;
    for namespace in scene.stage.set() {
        expect(
            &mut watch,
            "ADDED",
            &scene.create(namespace, "x", "red").await,
        )
        .await;
        expect(
            &mut watch,
            "MODIFIED",
            &scene.update(namespace, "x", 1).await,
        )
        .await;
        scene.relabel(namespace, "x", "blue").await;
        expect_deleted(&mut watch, namespace, "x").await;
    }
    for namespace in scene.stage.set() {
        scene.update(namespace, "x", 2).await;
        expect(
            &mut watch,
            "ADDED",
            &scene.relabel(namespace, "x", "red").await,
        )
        .await;
        expect(
            &mut watch,
            "MODIFIED",
            &scene.update(namespace, "x", 3).await,
        )
        .await;
        scene.delete(namespace, "x").await;
        expect_deleted(&mut watch, namespace, "x").await;
    }
}

/// In arrival order, a watch from a late event must restate what overtook that, since a GET may have
/// given the same resourceVersion.
#[tokio::test]
async fn in_strict_order_watches_opened_at_each_event_of_another_all_see_one_order() {
    const ROUNDS: usize = 9;
    const WRITERS: [&str; 2] = ["x", "y"];
    let scene = Scene::with_flags(&["--order=strict"]).await;
    let mut from = scene.list_version("red").await;

    let write = async |namespace, name| {
        for round in 0..ROUNDS {
            scene.create(namespace, name, "red").await;
            scene.update(namespace, name, round).await;
            scene.delete(namespace, name).await;
        }
    };
    let writers = scene
        .stage
        .set()
        .map(|namespace| WRITERS.map(|name| write(namespace, name)));
    let writers: Vec<_> = writers.into_iter().flatten().collect();
    let events = writers.len() * ROUNDS * 3;

    let compare = async {
        let mut watches = Vec::new();
        for _ in 0..events {
            watches.push(scene.watch("red", Some(from)).await);
            let mut versions = Vec::new();
            for watch in &mut watches {
                versions.push(watch.next_change().await.rv());
            }
            from = versions[0];
            assert!(
                versions.iter().all(|&rv| rv == from),
                "the watches disagree: {versions:?}"
            );
        }
    };
    tokio::join!(join_all(writers), compare);
}
