use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn grants_compaction_and_restarts_are_in_effect_on_return() {
    let cluster = Cluster::start(Options {
        heartbeat: true,
        ..Options::default()
    })
    .await;
    let admin = cluster.admin();
    let widgets = cluster.custom_kind().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS, widgets]).await;
    let client = account.client();
    let made = client.create(CONFIGMAPS, &a, named("x")).await;
    assert_eq!(client.get(&widgets.within(&b)).await.status, 200);
    assert_eq!(client.get(&CONFIGMAPS.all()).await.status, 403);
    account.revoke(&b).await;
    assert_eq!(client.get(&CONFIGMAPS.within(&b)).await.status, 403);

    let get = &mut kubectl(account.kubeconfig(), ["get", "cm", "-n", &a, "-o", "name"]);
    assert_eq!(run(get).await.ok(), "configmap/x\n");

    let streaming = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let streamed = match admin
        .try_watch(&format!("{}?{streaming}", CONFIGMAPS.within(&a)))
        .await
    {
        Ok(mut watch) => watch.next().await.kind == "ADDED",
        Err(_) => false,
    };
    assert_eq!(streamed, cluster.has_streaming_lists());

    let revision = cluster.revision().await;
    until("a heartbeat", async || {
        cluster.revision().await > revision + 2
    })
    .await;

    assert!(cluster.compact().await > rv(&made));
    cluster.restart_api_server().await;
    let exact = format!("resourceVersion={}&resourceVersionMatch=Exact", rv(&made));
    assert_eq!(
        admin
            .get(&format!("{}?{exact}", CONFIGMAPS.all()))
            .await
            .status,
        410
    );
    assert_eq!(
        keys(&client.list(&CONFIGMAPS.within(&a)).await),
        [key(&made)]
    );

    cluster.delete_namespace(&a).await;
    cluster.create_namespace(&a, json!({})).await;
    assert!(items(&admin.list(&CONFIGMAPS.within(&a)).await).is_empty());
    cluster.uninstall(widgets).await;
}
