//! Joins and leaves, as open watches see them.

use super::*;
use crate::support::hop::{Hop, Requests};

#[tokio::test]
async fn joins_and_leaves_reach_open_watches_without_listing_the_others_again() {
    let (cluster, account, [a, b, c]) = seeded(["a", "b", "c"]).await;
    let hop = Hop::start(&cluster).await;
    let names = File::new("names", format!("{a},{b}"));
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder
        .args(["--namespaces-file", names.path()])
        .start()
        .await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    expect_live(&cluster, &mut watch, &a).await;
    hop.until_open(&Requests::watches(CONFIGMAPS), 2).await;
    hop.forget();

    names.write(format!("{a},{b},{c}"));
    expect(&mut watch, [format!("ADDED {c}/x")]).await;
    expect_live(&cluster, &mut watch, &c).await;
    names.write(format!("{a},{c}"));
    expect(&mut watch, [format!("DELETED {b}/x")]).await;
    hop.until_open(&Requests::watches(CONFIGMAPS).within(&b), 0)
        .await;
    cluster
        .admin()
        .create(CONFIGMAPS, &b, named("unseen"))
        .await;
    expect_live(&cluster, &mut watch, &a).await;

    // Reading the revision takes a list, but not a whole one.
    let whole = Requests::reads(CONFIGMAPS).that("are whole", |seen| seen.wants_all());
    assert_eq!(hop.count(&whole.clone().within(&a)), 0);
    assert_eq!(hop.count(&whole.within(&b)), 0);
    assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&a, &c]));
    nsmux.logged(&format!("{c} joined set default")).await;
    nsmux.logged(&format!("{b} left set default")).await;
}

#[tokio::test]
async fn a_watch_of_one_namespace_sees_nothing_of_its_leaving() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let names = File::new("names", format!("{a},{b}"));
    let nsmux = serve(&account, &["--namespaces-file", names.path()]).await;
    let (_, mut whole) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    let path = CONFIGMAPS.within(&b) + "?watch=1&resourceVersion=0";
    let mut watch = nsmux.client().watch(&path).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
    assert_eq!(nsmux.metric("nsmux_watchers", &[]).await, 2.0);

    names.write(&a);
    expect(&mut whole, [format!("DELETED {b}/x")]).await;
    expect_live(&cluster, &mut watch, &b).await;
}

#[tokio::test]
async fn a_client_that_was_away_during_a_change_must_list_again() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let names = File::new("names", &a);
    let nsmux = serve(&account, &["--namespaces-file", names.path()]).await;
    let client = nsmux.client();
    let before = client.list(&CONFIGMAPS.all()).await;
    names.write(&b);
    until("the change", async || {
        listed(&client, CONFIGMAPS).await == seeds([&b])
    })
    .await;
    let mut watch = watch_after(&client, CONFIGMAPS, &before).await;
    assert_eq!(watch.next_change().await.summary(), "ERROR 410");
}

#[tokio::test]
async fn a_kinds_own_namespaces_change_without_touching_other_kinds() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant(&[&a, &b], &[SECRETS], READ).await;
    cluster.admin().create(SECRETS, &b, named("x")).await;
    let with = |kinds: Value| json!({"sets": {"x": {"namespaces": [a, b], "kinds": kinds}}});
    let config = File::config(with(json!({})));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let (_, mut secrets) = list_and_watch(&nsmux.client(), SECRETS).await;
    let (_, mut config_maps) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    config.write(with(json!({"secrets": {"namespaces": [a]}})));
    expect(&mut secrets, [format!("DELETED {b}/x")]).await;
    expect_live(&cluster, &mut config_maps, &b).await;
}

#[tokio::test]
async fn a_changed_selector_makes_watchers_of_that_kind_list_again() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let with = |namespace: &str| {
        let rule = json!({"fieldSelector": format!("metadata.namespace={namespace}")});
        json!({"sets": {"x": {"namespaces": [a, b], "kinds": {"configmaps": rule}}}})
    };
    let config = File::config(with(&a));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let client = nsmux.client();
    let list = client.list(&CONFIGMAPS.all()).await;
    let mut watch = watch_after(&client, CONFIGMAPS, &list).await;
    config.write(with(&b));
    assert_eq!(watch.next_change().await.summary(), "ERROR 410");
    assert_eq!(listed(&client, CONFIGMAPS).await, seeds([&b]));
    assert_eq!(
        watch_after(&client, CONFIGMAPS, &list)
            .await
            .next_change()
            .await
            .summary(),
        "ERROR 410"
    );
}

#[tokio::test]
async fn virtual_namespaces_follow_their_set() {
    let (_cluster, account, [a, b, c]) = seeded(["a", "b", "c"]).await;
    let with = |names: [&str; 2]| json!({"sets": {"default": {"namespaces": [a]}, "other": {"namespaces": names}}});
    let config = File::config(with([&a, &b]));
    let nsmux = serve(
        &account,
        &["--config", config.path(), "--virtual-namespaces"],
    )
    .await;
    let (all, mut watch) = list_and_watch(&nsmux.client().under("/sets/other"), NAMESPACES).await;
    assert_eq!(all, [a.as_str(), &b]);
    config.write(with([&a, &c]));
    expect(&mut watch, [format!("DELETED {b}"), format!("ADDED {c}")]).await;
    assert_eq!(listed(&nsmux.client(), NAMESPACES).await, [a]);
}

#[tokio::test]
async fn a_named_namespace_that_is_deleted_and_recreated_is_served_again() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let nsmux = Nsmux::serve(&account, &[&a, &b]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    expect_live(&cluster, &mut watch, &b).await;

    cluster.delete_namespace(&b).await;
    expect(&mut watch, [format!("DELETED {b}/x")]).await;
    // Its Role went with it.
    account.revoke(&b).await;
    let refused = nsmux.client().get(&CONFIGMAPS.all()).await;
    assert!(
        refused.status == 403 && refused.message().contains(&b),
        "{refused:?}"
    );

    cluster.create_namespace(&b, json!({})).await;
    account.grant(&[&b], &[CONFIGMAPS], READ).await;
    cluster.admin().create(CONFIGMAPS, &b, named("x")).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
    assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&a, &b]));
}

#[tokio::test]
async fn status_names_the_objects_that_a_leave_strands() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.com/clean-up"]}});
    for namespace in [&a, &b] {
        cluster
            .admin()
            .create(CONFIGMAPS, namespace, held.clone())
            .await;
    }
    let names = File::new("names", format!("{a},{b}"));
    let nsmux = serve(&account, &["--namespaces-file", names.path()]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    let troubles = async || nsmux.admin().list("/status").await["troubles"].clone();

    names.write(&a);
    let changes = |verb: &str| [format!("{verb} {b}/held"), format!("{verb} {b}/x")];
    expect(&mut watch, changes("DELETED")).await;
    let found = troubles().await;
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    assert_eq!(found[0]["state"], "stranded");
    assert_eq!(found[0]["namespace"], b);
    assert_eq!(found[0]["resource"], "configmaps");
    assert_eq!(
        found[0]["reason"],
        "it left the set with finalizers on held"
    );

    names.write(format!("{a},{b}"));
    expect(&mut watch, changes("ADDED")).await;
    assert_eq!(troubles().await, json!([]));
}
