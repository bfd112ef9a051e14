//! What a stand-in's list shows can be read by name.

use serde_json::json;

use super::*;

/// As client-go's metadata client sends it.
const METADATA: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[tokio::test]
async fn a_static_object_can_be_read_but_not_as_metadata() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[]).await;
    let class = |name: &str, labels: Value| {
        json!({
            "kind": "IngressClass", "apiVersion": "networking.k8s.io/v1",
            "metadata": {"name": name, "uid": "from-a-file", "labels": labels},
            "spec": {"controller": "example.com/ours"},
        })
    };
    let ours = class("ours", json!({"shown": "yes"}));
    let file = new_file(
        "classes.json",
        &json!([ours, class("hidden", json!({}))]).to_string(),
    );
    let config =
        json!({"static": [file], "clusterKinds": {"ingressclasses": {"labelSelector": "shown"}}});
    let config = new_file("config.json", &config.to_string());
    let nsmux = serve(&account, &[&a], &["--config", config.to_str().unwrap()]).await;
    let client = nsmux.client();

    let path = INGRESS_CLASSES.object("", "ours");
    assert_eq!(client.get(&path).await.ok(), ours);
    let typed = client.accept(&format!("{PROTOBUF}, */*"));
    assert_eq!(typed.get(&path).await.ok(), ours);
    let get = ["get", "ingressclass", "ours", "--no-headers"];
    assert!(
        run(&mut kubectl(nsmux.kubeconfig(), get))
            .await
            .ok()
            .starts_with("ours ")
    );

    let stranger = client.with_token(&cluster.account().await.token);
    for refused in [
        client.accept(METADATA).get(&path).await,
        client.get(&INGRESS_CLASSES.object("", "hidden")).await,
        client.get(&INGRESS_CLASSES.object("", "absent")).await,
        client.get(&format!("{path}/status")).await,
        client.put(&path, &ours).await,
        stranger.get(&path).await,
    ] {
        assert_eq!(refused.status, 403, "{refused:?}");
    }
    account.grant_cluster(&[INGRESS_CLASSES], &["list"]).await;
    assert_eq!(client.get(&path).await.status, 403);
}

#[tokio::test]
async fn a_virtual_namespace_can_be_read_and_as_metadata_only_with_its_real_uid() {
    let cluster = Cluster::shared().await;
    let (account, [a, z]) = cluster.tenant(["a", "z"], &[]).await;
    let absent = unique("absent");
    let nsmux = serve(&account, &[&a, &absent], &["--virtual-namespaces"]).await;
    let (client, metadata) = (nsmux.client(), nsmux.client().accept(METADATA));
    let path = |name: &str| NAMESPACES.object("", name);

    let made_up = client.get(&path(&a)).await.ok();
    assert_eq!(
        (name(&made_up), &made_up["kind"]),
        (a.as_str(), &json!("Namespace"))
    );
    assert!(made_up["metadata"]["uid"].is_null());
    assert_eq!(name(&client.accept(TABLE).get(&path(&a)).await.ok()), a);
    assert_eq!(metadata.get(&path(&a)).await.status, 403);
    assert_eq!(client.get(&path(&z)).await.status, 403);

    account.grant_cluster(&[NAMESPACES], &["list"]).await;
    let real = cluster.admin().get(&path(&a)).await.ok();
    assert_eq!(client.get(&path(&a)).await.ok(), real);
    assert_eq!(
        metadata.get(&path(&a)).await.ok()["metadata"],
        real["metadata"]
    );
    for name in [&z, &absent] {
        assert_eq!(client.get(&path(name)).await.status, 403);
    }
}

#[tokio::test]
async fn a_reload_with_aliases_past_the_limit_keeps_the_last_good_objects() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[]).await;
    let node = "apiVersion: v1\nkind: Node\nmetadata: {name: ours}\n";
    let file = new_file("nodes.yaml", node);
    let nsmux = serve(&account, &[&a], &["--static", file.to_str().unwrap()]).await;
    let (text, aliases) = ("x".repeat(20_000), "*a,".repeat(100_000));
    replace(&file, &format!("{node}a: &a {text}\nb: [{aliases}]"));
    nsmux.logged("nodes.yaml:5: the input is too large").await;
    let served = nsmux.client().get(&NODES.object("", "ours")).await.ok();
    assert!(name(&served) == "ours" && served["a"].is_null());
}
