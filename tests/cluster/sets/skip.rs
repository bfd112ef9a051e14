//! Namespaces that answer 403.

use super::*;
use crate::support::hop::{Fault, Hop, Requests};

const SKIPPED: &str = "nsmux_skipped_namespaces";

async fn skipping(kubeconfig: PathBuf, namespaces: &[&String], args: &[&str]) -> Nsmux {
    let builder = Nsmux::builder(kubeconfig).namespaces(namespaces);
    builder
        .args(["--on-forbidden", "skip"])
        .args(args)
        .start()
        .await
}

#[track_caller]
fn assert_forbids(reply: &Reply, namespace: &str) {
    assert!(
        reply.status == 403 && reply.message().contains(namespace),
        "{reply:?}"
    );
}

#[track_caller]
fn assert_warns_of(headers: &reqwest::header::HeaderMap, namespace: &str) {
    let mut warnings = headers.get_all("warning").iter();
    assert!(
        warnings.any(|warning| warning.to_str().unwrap().contains(namespace)),
        "{headers:?}"
    );
}

#[tokio::test]
async fn by_default_one_forbidden_namespace_fails_the_list() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.revoke(&b).await;
    let config = File::config(json!({"sets": {
        "default": {"namespaces": [a, b]},
        "lenient": {"namespaces": [a, b], "onForbidden": "skip"},
    }}));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    assert_eq!(
        listed(&nsmux.client().under("/sets/lenient"), CONFIGMAPS).await,
        seeds([&a])
    );
    assert_forbids(&nsmux.client().get(&CONFIGMAPS.all()).await, &b);
    let watch = nsmux
        .client()
        .try_watch(&format!("{}?watch=1", CONFIGMAPS.all()))
        .await;
    assert_forbids(&watch.unwrap_err(), &b);
}

#[tokio::test]
async fn a_forbidden_namespace_is_left_out_loudly_and_joins_once_granted() {
    // The first namespace is the one whose list gives the revision for the others.
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.revoke(&a).await;
    account.grant(&[&a, &b], &[SECRETS], READ).await;
    cluster.admin().create(SECRETS, &a, named("x")).await;
    let nsmux = skipping(account.kubeconfig(), &[&a, &b], &[]).await;
    let client = nsmux.client();

    assert_warns_of(&client.get(&CONFIGMAPS.all()).await.headers, &a);
    let (all, mut watch) = list_and_watch(&client, CONFIGMAPS).await;
    assert_eq!(all, seeds([&b]));
    assert_warns_of(&watch.headers, &a);
    assert_warns_of(
        &client
            .get(&format!("{}?resourceVersion=0", CONFIGMAPS.all()))
            .await
            .headers,
        &a,
    );
    assert_eq!(listed(&client, SECRETS).await, seeds([&a]));
    until_metric(&nsmux, SKIPPED, &[], 1.0).await;
    let is_told =
        |line: &str| line.contains("WARN") && line.contains(&a) && line.contains("configmaps");
    until("the log line", async || nsmux.logs().lines().any(is_told)).await;

    account.grant(&[&a], &[CONFIGMAPS], READ).await;
    expect(&mut watch, [format!("ADDED {a}/x")]).await;
    expect_live(&cluster, &mut watch, &a).await;
    let whole = client.get(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&whole.ok()), seeds([&a, &b]));
    assert_eq!(whole.header("warning"), None);
    until_metric(&nsmux, SKIPPED, &[], 0.0).await;
}

#[tokio::test]
async fn a_granted_namespace_joins_for_a_client_that_only_lists() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.revoke(&b).await;
    let nsmux = skipping(account.kubeconfig(), &[&a, &b], &[]).await;
    let client = nsmux.client();
    let before = client.list(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&before), seeds([&a]));
    account.grant(&[&b], &[CONFIGMAPS], READ).await;
    until("b to join", async || {
        listed(&client, CONFIGMAPS).await == seeds([&a, &b])
    })
    .await;

    // A watch from the shorter list must not pass over b's object in silence.
    let mut watch = watch_after(&client, CONFIGMAPS, &before).await;
    let first = watch.next_change().await.summary();
    assert!(
        first == "ERROR 410" || first == format!("ADDED {b}/x"),
        "{first}"
    );
}

#[tokio::test]
async fn a_served_namespace_stays_through_its_grace_while_fresh_lists_get_403() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let args = ["--forbidden-grace", "1h", "--watch-renewal", "1s"];
    let nsmux = skipping(account.kubeconfig(), &[&a, &b], &args).await;
    let client = nsmux.client();
    let (_, mut watch) = list_and_watch(&client, CONFIGMAPS).await;
    expect_live(&cluster, &mut watch, &b).await;

    account.revoke(&b).await;
    assert_forbids(&client.get(&CONFIGMAPS.all()).await, &b);
    let status = async || nsmux.admin().get("/status").await.text();
    until("the upstream watch to be refused", async || {
        status().await.contains("\"refused\"")
    })
    .await;
    assert_forbids(&client.get(&CONFIGMAPS.all()).await, &b);
    cluster
        .admin()
        .create(CONFIGMAPS, &b, named("meanwhile"))
        .await;
    expect_live(&cluster, &mut watch, &a).await;

    account.grant(&[&b], &[CONFIGMAPS], READ).await;
    expect(&mut watch, [format!("ADDED {b}/meanwhile")]).await;
    assert_eq!(nsmux.metric(SKIPPED, &[]).await, 0.0);
}

#[tokio::test]
async fn a_served_namespace_leaves_after_its_grace_and_can_come_back() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let args = ["--forbidden-grace", "2s", "--watch-renewal", "1s"];
    let nsmux = skipping(account.kubeconfig(), &[&a, &b], &args).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    expect_live(&cluster, &mut watch, &b).await;

    let revoked = std::time::Instant::now();
    account.revoke(&b).await;
    expect(&mut watch, [format!("DELETED {b}/x")]).await;
    assert!(
        revoked.elapsed().as_secs() >= 2,
        "it left before the grace was over"
    );
    let shorter = nsmux.client().get(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&shorter.ok()), seeds([&a]));
    assert_warns_of(&shorter.headers, &b);
    expect_live(&cluster, &mut watch, &a).await;

    account.grant(&[&b], &[CONFIGMAPS], READ).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
}

#[tokio::test]
async fn a_namespace_that_was_only_listed_has_its_grace_too() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let nsmux = skipping(
        account.kubeconfig(),
        &[&a, &b],
        &["--forbidden-grace", "2s"],
    )
    .await;
    let client = nsmux.client();
    assert_eq!(listed(&client, CONFIGMAPS).await, seeds([&a, &b]));
    account.revoke(&b).await;
    assert_forbids(&client.get(&CONFIGMAPS.all()).await, &b);
    until("b to leave", async || {
        client.get(&CONFIGMAPS.all()).await.status == 200
    })
    .await;
    assert_eq!(listed(&client, CONFIGMAPS).await, seeds([&a]));
}

#[tokio::test]
async fn a_namespace_that_joins_before_its_role_exists_does_not_disturb_watches() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.revoke(&b).await;
    let names = File::new("names", &a);
    let nsmux = serve(
        &account,
        &["--namespaces-file", names.path(), "--on-forbidden=skip"],
    )
    .await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    names.write(format!("{a},{b}"));
    until_metric(&nsmux, SKIPPED, &[], 1.0).await;
    expect_live(&cluster, &mut watch, &a).await;
    account.grant(&[&b], &[CONFIGMAPS], READ).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
}

#[tokio::test]
async fn only_a_403_is_skipped() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let hop = Hop::start(&cluster).await;
    let nsmux = skipping(account.kubeconfig_via(hop.address()), &[&a, &b], &[]).await;
    for code in [401, 404, 429, 500, 503] {
        let _fault = hop.on(Requests::reads(CONFIGMAPS).within(&b), Fault::Answer(code));
        let reply = nsmux.client().get(&CONFIGMAPS.all()).await;
        assert!(reply.status >= 400, "{code} gave {reply:?}");
    }
    assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&a, &b]));
}

#[tokio::test]
async fn when_all_are_forbidden_the_answer_is_403() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let nsmux = skipping(account.kubeconfig(), &[&a, &b], &[]).await;
    let client = nsmux.client();
    for query in ["", "?resourceVersion=0", ""] {
        assert_eq!(
            client
                .get(&format!("{}{query}", SECRETS.all()))
                .await
                .status,
            403
        );
    }
    let watch = client
        .try_watch(&format!("{}?watch=1", SECRETS.all()))
        .await;
    assert_eq!(watch.unwrap_err().status, 403);
    account.grant(&[&b], &[SECRETS], READ).await;
    until("b to join", async || {
        client.get(&SECRETS.all()).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn losing_every_namespace_is_a_403_and_not_an_empty_list() {
    let (cluster, account, [a]) = seeded(["a"]).await;
    let args = ["--forbidden-grace", "1s", "--watch-renewal", "1s"];
    let nsmux = skipping(account.kubeconfig(), &[&a], &args).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    expect_live(&cluster, &mut watch, &a).await;
    account.revoke(&a).await;
    assert_eq!(watch.next_change().await.summary(), "ERROR 410");
    assert_forbids(&nsmux.client().get(&CONFIGMAPS.all()).await, &a);
}
