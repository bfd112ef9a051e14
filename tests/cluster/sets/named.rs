//! Several sets in one nsmux.

use super::*;

async fn kubectl_lists(nsmux: &Nsmux, context: &str) -> Output {
    let template = "-o=jsonpath={.items[*].metadata.namespace}";
    run(&mut kubectl(
        nsmux.kubeconfig(),
        ["--context", context, "get", "configmaps", "-A", template],
    ))
    .await
}

#[tokio::test]
async fn each_set_has_its_own_path_and_context() {
    let (cluster, account, [a, b, ops]) = seeded(["a", "b", "ops"]).await;
    let config = File::config(json!({
        "defaultSet": "tenants",
        "sets": {"tenants": {"namespaces": [a, b]}, "infra": {"namespaces": [ops]}},
    }));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let (root, infra) = (nsmux.client(), nsmux.client().under("/sets/infra"));

    assert_eq!(
        listed(&root.under("/sets/tenants"), CONFIGMAPS).await,
        seeds([&a, &b])
    );
    let (in_root, mut root_watch) = list_and_watch(&root, CONFIGMAPS).await;
    let (in_infra, mut infra_watch) = list_and_watch(&infra, CONFIGMAPS).await;
    assert_eq!(in_root, seeds([&a, &b]));
    assert_eq!(in_infra, seeds([&ops]));
    expect_live(&cluster, &mut infra_watch, &ops).await;
    expect_live(&cluster, &mut root_watch, &b).await;
    expect_live(&cluster, &mut infra_watch, &ops).await;

    // All else passes through under the prefix too, writes included.
    infra.create(CONFIGMAPS, &ops, named("y")).await;
    expect(&mut infra_watch, [format!("ADDED {ops}/y")]).await;
    assert_eq!(
        kubectl_lists(&nsmux, "infra").await.ok(),
        format!("{ops} {ops}")
    );
    assert_eq!(
        kubectl_lists(&nsmux, "tenants").await.ok(),
        format!("{a} {b}")
    );

    let unknown = root.under("/sets/nobody").get(&CONFIGMAPS.all()).await;
    assert_eq!(
        (unknown.status, unknown.reason().as_str()),
        (404, "NotFound")
    );
    assert!(unknown.message().contains("nobody"), "{unknown:?}");
}

#[tokio::test]
async fn a_reload_adds_and_removes_sets_and_their_contexts() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let with =
        |name: &str| json!({"sets": {"default": {"namespaces": [a]}, name: {"namespaces": [b]}}});
    let config = File::config(with("old"));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let (_, mut staying) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    let old = nsmux.client().under("/sets/old");
    let (_, mut going) = list_and_watch(&old, CONFIGMAPS).await;

    config.write(with("new"));
    // Its objects are not reported as deleted: the set is gone, not empty.
    assert_eq!(going.next_change().await.summary(), "ERROR 410");
    assert_eq!(old.get(&CONFIGMAPS.all()).await.status, 404);
    until("the contexts to follow", async || {
        let kubeconfig = fs::read_to_string(nsmux.kubeconfig()).unwrap();
        kubeconfig.contains("/sets/new") && !kubeconfig.contains("/sets/old")
    })
    .await;
    assert_eq!(kubectl_lists(&nsmux, "new").await.ok(), b);
    expect_live(&cluster, &mut staying, &a).await;
}

#[tokio::test]
async fn a_reload_cannot_put_another_set_at_the_root() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let sets = json!({"one": {"namespaces": [a]}, "two": {"namespaces": [b]}});
    let config = File::config(json!({"defaultSet": "one", "sets": sets}));
    let mut nsmux = serve(&account, &["--config", config.path()]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;

    config.write(json!({"defaultSet": "two", "sets": sets}));
    nsmux.logged("from one to two, which needs a restart").await;
    until_metric(&nsmux, "nsmux_config_valid", &[], 0.0).await;
    expect_live(&cluster, &mut watch, &a).await;
    nsmux.restart().await;
    assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&b]));
}
