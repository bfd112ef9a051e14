//! `--virtual-namespaces`.

use serde_json::json;

use super::*;
use crate::support::hop::{Fault, Hop, Requests};

const VIRTUAL: &str = "--virtual-namespaces";

async fn label(cluster: &Cluster, namespace: &str, team: &str) -> Value {
    let patch = json!({"metadata": {"labels": {"team": team}}});
    cluster
        .admin()
        .patch(NAMESPACES, "", namespace, patch)
        .await
}

#[tokio::test]
async fn the_set_is_shown_with_real_objects_where_they_may_be_read() {
    let cluster = Cluster::shared().await;
    let (account, [a, b, outside]) = cluster.tenant(["a", "b", "outside"], &[]).await;
    account
        .grant(&[&a, &outside], &[NAMESPACES], &["get"])
        .await;
    let nsmux = serve(&account, &[&a, &b], &[VIRTUAL]).await;
    let (client, all) = (nsmux.client(), NAMESPACES.all());
    assert_eq!(account.client().get(&all).await.status, 403);
    assert_eq!(names(&client.list(&all).await), [&a, &b]);

    label(&cluster, &a, "red").await;
    label(&cluster, &b, "red").await;
    let list = client.list(&all).await;
    let only_a = format!("{all}?fieldSelector=metadata.name={a}");
    assert_eq!(
        list["items"][0],
        cluster.admin().list(&only_a).await["items"][0]
    );
    assert_eq!(list["items"][1]["status"]["phase"], "Active");
    assert_eq!(list["items"][1]["metadata"].get("uid"), None);
    for (query, expected) in [
        ("labelSelector=team=red".into(), vec![&a]),
        (
            format!("labelSelector=kubernetes.io/metadata.name={b}"),
            vec![&b],
        ),
        (
            format!("fieldSelector=status.phase=Active,metadata.name!={a}"),
            vec![&b],
        ),
        ("fieldSelector=status.phase=Terminating".into(), vec![]),
    ] {
        assert_eq!(
            names(&client.list(&format!("{all}?{query}")).await),
            expected
        );
    }
    let unknown_field = format!("{all}?fieldSelector=metadata.namespace=x");
    assert_eq!(client.get(&unknown_field).await.reason(), "BadRequest");

    let table = run(&mut kubectl(
        nsmux.kubeconfig(),
        ["get", "ns", "--chunk-size=1"],
    ))
    .await
    .ok();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..5], ["NAME", "STATUS", "AGE", &a, "Active"]);
    assert!(
        words[5].starts_with(|c: char| c.is_ascii_digit()),
        "{table}"
    );
    assert_eq!(words[6..], [&b, "Active", "<unknown>"]);
}

#[tokio::test]
async fn watches_follow_the_set_in_every_shape() {
    let cluster = Cluster::shared().await;
    let (account, [a, b, c]) = cluster.tenant(["a", "b", "c"], &[]).await;
    account.grant(&[&a, &c], &[NAMESPACES], READ).await;
    let file = new_file("namespaces", &format!("{a},{b}"));
    let args = [VIRTUAL, "--namespaces-file", file.to_str().unwrap()];
    let nsmux = Nsmux::builder(account.kubeconfig())
        .args(args)
        .start()
        .await;
    let (client, streaming) = (nsmux.client(), format!("{}?{STREAMING}", NAMESPACES.all()));

    let metadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let mut watches = Vec::new();
    for (accept, kind) in [
        ("*/*", "Namespace"),
        (metadata, "PartialObjectMetadata"),
        (TABLE, "Table"),
    ] {
        let mut watch = client.accept(accept).watch(&streaming).await;
        let initial = watch.until(Event::is_bookmark).await;
        assert_eq!(
            [name(&initial[0].object), name(&initial[1].object)],
            [&a, &b]
        );
        assert!(initial.iter().all(|event| event.object["kind"] == kind));
        let end = &initial[2].object;
        let end = end.pointer("/rows/0/object").unwrap_or(end);
        assert_eq!(
            end["metadata"]["annotations"]["k8s.io/initial-events-end"],
            "true"
        );
        let has_columns = |index: usize| initial[index].object["columnDefinitions"].is_array();
        assert_eq!([has_columns(0), has_columns(1)], [kind == "Table", false]);
        watches.push((watch, initial[2].rv()));
    }

    replace(&file, &format!("{b},{c}"));
    let expected = [format!("DELETED {a}"), format!("ADDED {c}")];
    for (watch, start) in &mut watches {
        assert_eq!(changes(watch, 2).await, expected);
        let bookmark = watch.next().await;
        assert!(bookmark.is_bookmark() && bookmark.rv() > *start);
        assert_eq!(
            changes(&mut resume(&client, NAMESPACES, *start).await, 2).await,
            expected
        );
    }

    label(&cluster, &a, "left").await;
    let changed = label(&cluster, &c, "joined").await;
    let event = watches[0].0.next_change().await;
    assert_eq!((event.kind.as_str(), &event.object), ("MODIFIED", &changed));
    assert_expires(resume(&client, NAMESPACES, event.rv()).await).await;
}

#[tokio::test]
async fn changes_are_found_without_the_right_to_watch_and_while_nobody_watches() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[]).await;
    account.grant(&[&a], &[NAMESPACES], &["get"]).await;
    let nsmux = serve(&account, &[&a], &[VIRTUAL]).await;
    let start = rv(&nsmux.client().list(&NAMESPACES.all()).await);

    let unseen = label(&cluster, &a, "red").await;
    let mut watch = resume(&nsmux.client(), NAMESPACES, start).await;
    assert_eq!(watch.next().await.object, unseen);
    for team in ["green", "blue"] {
        let changed = label(&cluster, &a, team).await;
        assert_eq!(watch.next().await.object, changed);
    }
}

#[tokio::test]
async fn a_selected_set_shows_real_objects_as_they_come_and_go() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
    account
        .grant_cluster(&[NAMESPACES], &["list", "watch"])
        .await;
    let team = unique("team");
    let first = label(&cluster, &a, &team).await;
    let args = [VIRTUAL, "--namespace-selector", &format!("team={team}")];
    let nsmux = Nsmux::builder(account.kubeconfig())
        .args(args)
        .start()
        .await;
    let mut watch = nsmux
        .client()
        .watch(&format!("{}?watch=1", NAMESPACES.all()))
        .await;
    assert_eq!(watch.next().await.object, first);

    let second = label(&cluster, &b, &team).await;
    assert_eq!(watch.next().await.object, second);
    cluster.delete_namespace(&a).await;
    let events = watch.until(|event| event.kind == "DELETED").await;
    assert!(events.iter().all(|event| name(&event.object) == a));
    assert_eq!(names(&nsmux.client().list(&NAMESPACES.all()).await), [&b]);
}

#[tokio::test]
async fn a_namespace_that_joins_during_a_read_is_not_shown_as_it_was_before() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    cluster.admin().create(CONFIGMAPS, &b, named("x")).await;
    let team = unique("team");
    let first = label(&cluster, &a, &team).await;
    let hop = Hop::start(&cluster).await;
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let args = [VIRTUAL, "--namespace-selector", &format!("team={team}")];
    let nsmux = builder.args(args).start().await;
    let (client, all) = (nsmux.client(), NAMESPACES.all());

    let reads = Requests::lists(NAMESPACES).that("select nothing", |seen| {
        seen.parameter("labelSelector").is_none()
    });
    hop.forget();
    let hold = hop.on(reads.clone(), Fault::HoldReply);
    let (during, second) = tokio::join!(client.list(&all), async {
        let answered = reads.that("were answered", |seen| seen.answered().is_some());
        hop.until_seen(&answered, 1).await;
        let second = label(&cluster, &b, &team).await;
        until("b to join", async || {
            names(&client.list(&CONFIGMAPS.all()).await).contains(&"x")
        })
        .await;
        drop(hold);
        second
    });
    let versions = |list: &Value| Vec::from_iter(items(list).iter().map(rv));
    let labelled = [rv(&first), rv(&second)];
    assert!(labelled.starts_with(&versions(&during)), "{during}");
    assert_eq!(versions(&client.list(&all).await), labelled);
}

#[tokio::test]
async fn all_namespaces_are_the_real_ones_but_for_the_excluded() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
    let args = [VIRTUAL, "--all-namespaces", "--exclude-namespaces", &b];
    let nsmux = Nsmux::builder(account.kubeconfig())
        .args(args)
        .start()
        .await;
    assert_eq!(nsmux.client().get(&NAMESPACES.all()).await.status, 403);
    account.grant_cluster(&[NAMESPACES], READ).await;
    let list = nsmux.client().list(&NAMESPACES.all()).await;
    let shown = [&a, &b, "default"].map(|name| names(&list).contains(&name));
    assert_eq!(shown, [true, false, true]);
}

#[tokio::test]
async fn a_failing_namespace_is_an_error_and_no_made_up_object() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
    account.grant(&[&a, &b], &[NAMESPACES], READ).await;
    let hop = Hop::start(&cluster).await;
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder.namespaces(&[&a, &b]).args([VIRTUAL]).start().await;
    let path = NAMESPACES.object("", &b);
    let _failing = hop.on(
        Requests::all().that("reads b", move |seen| seen.path() == path),
        Fault::Answer(500),
    );
    let reply = nsmux.client().get(&NAMESPACES.all()).await;
    assert_eq!(reply.status, 500);
    assert!(reply.message().contains(&b), "{}", reply.text());
}

#[tokio::test]
async fn a_read_that_hangs_fails_in_time_and_holds_up_no_event() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
    account.grant(&[&a, &b], &[NAMESPACES], READ).await;
    let hop = Hop::start(&cluster).await;
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder.namespaces(&[&a, &b]).args([VIRTUAL]).start().await;
    let (client, all) = (nsmux.client(), NAMESPACES.all());
    let mut watch = resume(&client, NAMESPACES, rv(&client.list(&all).await)).await;
    hop.until_open(
        &Requests::all().that("watch", |seen| seen.path().contains("/watch/")),
        2,
    )
    .await;

    let path = NAMESPACES.object("", &b);
    let reads_b = Requests::all().that("read b", move |seen| seen.path() == path);
    hop.forget();
    let hold = hop.on(reads_b.clone(), Fault::HoldRequest);
    let (reply, ()) = tokio::join!(client.get(&all), async {
        hop.until_seen(&reads_b, 1).await;
        let changed = label(&cluster, &a, "red").await;
        assert_eq!(watch.next().await.object, changed);
    });
    assert!(
        reply.status == 503 && reply.message().contains(&b),
        "{reply:?}"
    );
    drop(hold);
    assert_eq!(names(&client.list(&all).await), [&a, &b]);
}
