//! `--granted-only` and `--include-namespaces`, with which `inject` starts its sidecar.

use super::*;

async fn write(nsmux: &Nsmux, kind: Kind, namespace: &str) -> Reply {
    let object = named(&unique("new"));
    nsmux.client().post(&kind.within(namespace), &object).await
}

async fn assert_closed(nsmux: &Nsmux, namespace: &str) {
    let reply = write(nsmux, CONFIGMAPS, namespace).await;
    assert!(
        reply.status == 403 && reply.message().contains("--granted-only"),
        "{reply:?}"
    );
}

#[tokio::test]
async fn a_named_namespace_is_in_the_set_only_while_the_account_has_rights_there() {
    let (cluster, account, [a, b, c]) = seeded(["a", "b", "c"]).await;
    account.revoke(&b).await;
    account.revoke(&c).await;
    let names = File::new("namespaces", format!("{a},{b}"));
    let nsmux = serve(
        &account,
        &["--granted-only", "--namespaces-file", names.path()],
    )
    .await;
    let (listed, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    assert_eq!(listed, seeds([&a]));
    assert_closed(&nsmux, &b).await;
    let url = format!("--admin-url={}", nsmux.admin_address());
    let status = run(Nsmux::command().args(["status", &url])).await.ok();
    assert!(
        status.contains(&format!("until the account has rights there: {b}\n")),
        "{status}"
    );

    // The list and the rights may come in either order.
    account.grant(&[&b, &c], &[CONFIGMAPS], ALL).await;
    expect(&mut watch, [format!("ADDED {b}/x")]).await;
    names.write(format!("{a},{b},{c}"));
    expect(&mut watch, [format!("ADDED {c}/x")]).await;
    account.revoke(&b).await;
    expect(&mut watch, [format!("DELETED {b}/x")]).await;
    expect_live(&cluster, &mut watch, &a).await;

    // Rights to other kinds make it a member, and then a short list would pass for the whole.
    account.grant(&[&b], &[SECRETS], READ).await;
    until("the 403", async || {
        nsmux.client().get(&CONFIGMAPS.all()).await.status == 403
    })
    .await;
}

#[tokio::test]
async fn with_a_selector_a_namespace_needs_label_and_rights_and_the_home_needs_neither() {
    let (cluster, account, [home, a]) = seeded(["home", "a"]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    account.revoke(&a).await;
    let key = unique("tenant");
    let flags = [
        "--granted-only",
        "--include-namespaces",
        &home,
        "--namespace-selector",
        &key,
    ];
    let nsmux = serve(&account, &flags).await;
    let (listed, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    assert_eq!(listed, seeds([&home]));

    label(&cluster, &a, &key, true).await;
    nsmux.logged(&format!("rights there: {a}")).await;
    assert_eq!(
        super::listed(&nsmux.client(), CONFIGMAPS).await,
        seeds([&home])
    );
    account.grant(&[&a], &[CONFIGMAPS, LEASES], ALL).await;
    expect(&mut watch, [format!("ADDED {a}/x")]).await;
    label(&cluster, &a, &key, false).await;
    expect(&mut watch, [format!("DELETED {a}/x")]).await;

    // A new pod has a new state folder.
    for nsmux in [nsmux, serve(&account, &flags).await] {
        assert_closed(&nsmux, &a).await;
        write(&nsmux, LEASES, &a).await.ok();
        write(&nsmux, CONFIGMAPS, &home).await.ok();
    }
}
