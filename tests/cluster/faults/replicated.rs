//! Several API servers on one etcd.

use crate::merging::scene::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn lists_work_while_the_watch_cache_lags() {
    let cluster = Cluster::private().await;
    let replica = cluster.add_api_server().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS]).await;
    let nsmux = Nsmux::builder(account.kubeconfig_via(replica.address()));
    let nsmux = nsmux.namespaces(&[&a, &b]).start().await;
    let (client, all) = (nsmux.client(), CONFIGMAPS.all());
    until("the replica to know the account", async || {
        client.answers(&all).await
    })
    .await;

    let lag = replica.lag();
    for (namespace, name) in [(&a, "x"), (&b, "y")] {
        cluster
            .admin()
            .create(CONFIGMAPS, namespace, named(name))
            .await;
    }
    let list = async |query: &str| client.list(&format!("{all}?{query}")).await;
    let (fresh, cold) = tokio::join!(list(""), list("resourceVersion=0&labelSelector=!other"));
    assert_eq!(
        (names(&fresh), names(&cold)),
        (vec!["x", "y"], vec!["x", "y"])
    );

    let mut watch = client
        .watch(&format!("{all}?watch=1&resourceVersion={}", rv(&fresh)))
        .await;
    cluster.admin().create(CONFIGMAPS, &b, named("z")).await;
    drop(lag);
    expect(&mut watch, &["ADDED z"]).await;
}
