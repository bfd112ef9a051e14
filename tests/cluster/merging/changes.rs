//! A resource or a set that changes under a request.

use serde_json::{Value, json};

use super::scene::*;
use crate::support::hop::{Fault, Hop, Requests};
use crate::support::*;

fn crd(kind: Kind, scope: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": schema});
    json!({
        "metadata": {"name": kind.to_string()},
        "spec": {
            "group": kind.group,
            "scope": scope,
            "names": {"plural": kind.plural, "kind": kind.kind},
            "versions": Vec::from_iter(versions.iter().map(version)),
        },
    })
}

#[tokio::test]
async fn a_cluster_scoped_kind_that_comes_back_namespaced_is_merged_at_once() {
    let cluster = Cluster::shared().await;
    let kind = cluster.new_kind();
    cluster.install_crd(crd(kind, "Cluster", &["v1"])).await;
    let (account, [a]) = cluster.tenant(["a"], &[kind]).await;
    let plain = Nsmux::serve(&account, &[&a]).await;
    let empty = Nsmux::builder(account.kubeconfig()).namespaces(&[&a]);
    let empty = empty.args([format!("--empty={kind}")]).start().await;
    assert_eq!(plain.client().get(&kind.all()).await.status, 403);
    let from = rv(&empty.client().list(&kind.all()).await);
    let resume = format!("{}?watch=1&resourceVersion={from}", kind.all());
    let mut open = empty.client().watch(&resume).await;

    cluster.uninstall(kind).await;
    cluster.install(kind).await;
    cluster.admin().create(kind, &a, named("x")).await;
    for nsmux in [&plain, &empty] {
        assert_eq!(names(&nsmux.client().list(&kind.all()).await), ["x"]);
    }
    expect_expired(&mut open).await;
    expect_expired(&mut empty.client().watch(&resume).await).await;
}

#[tokio::test]
async fn a_kind_that_comes_back_under_another_name_has_that_in_its_bookmarks() {
    let cluster = Cluster::shared().await;
    let old = cluster.custom_kind().await;
    let scene = Scene::on(cluster, old, &[]).await;
    scene.list("").await;
    scene.cluster.uninstall(old).await;
    scene
        .cluster
        .install(Kind {
            kind: "Gadget",
            ..old
        })
        .await;
    let bookmark = scene.watch(STREAMING_LIST).await.next().await;
    assert_eq!(bookmark.object["kind"], "Gadget");
}

#[tokio::test]
async fn a_version_that_goes_ends_no_watch_of_another() {
    let cluster = Cluster::shared().await;
    let kind = cluster.new_kind();
    cluster
        .install_crd(crd(kind, "Namespaced", &["v1", "v2"]))
        .await;
    let scene = Scene::on(cluster, kind, &[]).await;
    let second = Kind {
        version: "v2",
        ..kind
    };
    scene.client.list(&second.all()).await;
    let mut watch = scene.follow().await;
    // A real change of the CRD would also restart the other version's watch cache.
    let _gone = scene.hop.on(Requests::reads(second), Fault::Answer(404));
    assert_eq!(scene.client.get(&second.all()).await.status, 404);
    scene.assert_live(&mut watch).await;
}

#[tokio::test]
async fn a_list_keeps_what_it_has_read_while_the_set_keeps_changing() {
    let cluster = Cluster::shared().await;
    let (account, set) = cluster
        .tenant(["a", "b", "c", "d", "e"], &[CONFIGMAPS])
        .await;
    for namespace in &set {
        cluster
            .admin()
            .create(CONFIGMAPS, namespace, named("x"))
            .await;
    }
    let (hop, file) = (Hop::start(&cluster).await, scratch().join("namespaces"));
    std::fs::write(&file, set[..2].join(",")).unwrap();
    let nsmux = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = nsmux
        .args(["--namespaces-file"])
        .args([&file])
        .start()
        .await;
    let lists = |namespace: &str| Requests::lists(CONFIGMAPS).within(namespace);
    let holds = Vec::from_iter(
        set[1..4]
            .iter()
            .map(|it| hop.on(lists(it), Fault::HoldReply)),
    );

    // Each namespace is replaced by the next while it is being read.
    let change = async {
        for (hold, pair) in holds.into_iter().zip(set[1..].windows(2)) {
            hop.until_seen(&lists(&pair[0]), 1).await;
            let reloads = async || nsmux.metric("nsmux_config_reloads_total", &[]).await;
            let before = reloads().await;
            std::fs::write(
                file.with_extension("next"),
                format!("{},{}", set[0], pair[1]),
            )
            .unwrap();
            std::fs::rename(file.with_extension("next"), &file).unwrap();
            until("the set to change", async || reloads().await > before).await;
            drop(hold);
        }
    };
    let (client, all) = (nsmux.client(), CONFIGMAPS.all());
    let (list, ()) = tokio::join!(client.list(&all), change);
    assert_eq!(keys(&list), [&set[0], &set[4]].map(|it| format!("{it}/x")));
    assert_eq!(hop.count(&Requests::lists(CONFIGMAPS)), set.len());
}
