//! Sets that a selector or a pattern gives.

use std::time::Duration;

use super::*;
use crate::support::hop::{Cut, Fault, Hop, Requests};

#[tokio::test]
async fn a_selector_follows_labels_from_and_back_to_an_empty_match() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    let key = unique("member");
    let nsmux = serve(&account, &["--namespace-selector", &key]).await;
    nsmux.logged("now no namespaces").await;
    let (all, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    assert_eq!(all, [""; 0]);
    let streaming =
        "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut streamed = nsmux
        .client()
        .watch(&format!("{}?{streaming}", CONFIGMAPS.all()))
        .await;
    assert!(streamed.next().await.ends_initial_events());

    for (namespace, on, change) in [
        (&a, true, "ADDED"),
        (&b, true, "ADDED"),
        (&a, false, "DELETED"),
        (&b, false, "DELETED"),
        (&a, true, "ADDED"),
    ] {
        label(&cluster, namespace, &key, on).await;
        for watch in [&mut watch, &mut streamed] {
            expect(watch, [format!("{change} {namespace}/x")]).await;
        }
    }
    expect_live(&cluster, &mut watch, &a).await;
}

#[tokio::test]
async fn a_request_to_an_empty_set_does_not_fix_the_encoding_of_later_ones() {
    const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
    let (cluster, account, [a]) = seeded(["a"]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    let key = unique("member");
    let nsmux = serve(&account, &["--namespace-selector", &key]).await;
    let client = nsmux
        .client()
        .accept(&format!("{PROTOBUF},application/json"));
    let get = async |query| client.get(&format!("{}?{query}", CONFIGMAPS.all())).await;
    assert_eq!(
        get("").await.header("content-type"),
        Some("application/json")
    );

    label(&cluster, &a, &key, true).await;
    until("the change", async || {
        listed(&nsmux.client(), CONFIGMAPS).await == seeds([&a])
    })
    .await;
    assert_eq!(
        get("labelSelector=other").await.header("content-type"),
        Some(PROTOBUF)
    );
}

#[tokio::test]
async fn a_pattern_follows_a_namespace_that_is_deleted_and_recreated() {
    let (cluster, account, [a, b, old]) = seeded(["a", "b", "old"]).await;
    account.grant_cluster(&[NAMESPACES, CONFIGMAPS], READ).await;
    let pattern = format!("{}*", a.strip_suffix('a').unwrap());
    let nsmux = serve(
        &account,
        &[
            "--namespace-pattern",
            &pattern,
            "--exclude-namespaces",
            "*-old",
        ],
    )
    .await;
    let (all, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    assert_eq!(all, seeds([&a, &b]));

    cluster
        .admin()
        .create(CONFIGMAPS, &old, named("unseen"))
        .await;
    cluster.delete_namespace(&b).await;
    expect(&mut watch, [format!("DELETED {b}/x")]).await;
    nsmux.logged(&format!("{b} left set default")).await;
    cluster.create_namespace(&b, json!({})).await;
    cluster.admin().create(CONFIGMAPS, &b, named("x")).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
    expect_live(&cluster, &mut watch, &b).await;
}

#[tokio::test]
async fn a_terminating_namespace_stays_so_that_finalizers_can_run() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    let key = unique("member");
    label(&cluster, &a, &key, true).await;
    let nsmux = serve(&account, &["--namespace-selector", &key]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    cluster.admin().delete(NAMESPACES, "", &a).await;
    label(&cluster, &b, &key, true).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
    assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&a, &b]));
}

#[tokio::test]
async fn without_list_and_watch_on_namespaces_the_start_says_so() {
    let account = Cluster::shared().await.account().await;
    for missing in ["list", "watch"] {
        let builder = Nsmux::builder(account.kubeconfig()).args(["--namespace-pattern", "team-*"]);
        let output = builder.fail().await;
        assert!(
            output
                .stderr
                .contains("needs the right to list and watch namespaces"),
            "{output:?}"
        );
        assert!(
            output
                .stderr
                .contains(&format!("cannot {missing} resource")),
            "{output:?}"
        );
        account.grant_cluster(&[NAMESPACES], &[missing]).await;
    }
}

#[tokio::test]
async fn following_survives_cuts_and_errors_and_never_shows_a_partial_set() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    let key = unique("member");
    label(&cluster, &a, &key, true).await;
    let hop = Hop::start(&cluster).await;
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder.args(["--namespace-selector", &key]).start().await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    let (lists, watches) = (Requests::lists(NAMESPACES), Requests::watches(NAMESPACES));

    for (cut, fault, on, change) in [
        (
            Cut::Error(410),
            Fault::Cut(Cut::EndInsideFrame),
            true,
            "ADDED",
        ),
        (Cut::Reset, Fault::Answer(403), false, "DELETED"),
    ] {
        hop.until_open(&watches, 1).await;
        hop.forget();
        let outage = hop.on(lists.clone(), fault);
        assert_eq!(hop.cut(&watches, cut), 1);
        hop.until_seen(&lists, 1).await;
        label(&cluster, &b, &key, on).await;
        let tries = hop.until_seen(&lists, 3).await;
        assert!(
            tries[2].at - tries[0].at >= Duration::from_millis(300),
            "no back-off"
        );
        expect_live(&cluster, &mut watch, &a).await;
        drop(outage);
        expect(&mut watch, [format!("{change} {b}/x")]).await;
    }
    nsmux.logged("the sets stay as they are").await;
    assert!(!nsmux.logs().contains(&format!("{a} left")));
}
