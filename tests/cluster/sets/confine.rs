//! `--confine`.

use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::support::hop::{Hop, Requests};

/// HTTP clients tidy a path before they send it.
async fn get_verbatim(nsmux: &Nsmux, target: &str) -> String {
    let mut stream = TcpStream::connect(nsmux.address()).await.unwrap();
    let request = format!("GET {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    within(target, stream.read_to_string(&mut reply))
        .await
        .unwrap();
    reply
}

#[track_caller]
fn assert_confined(reply: Reply) {
    assert!(
        reply.status == 403 && reply.message().contains("--confine"),
        "{reply:?}"
    );
}

#[tokio::test]
async fn a_namespace_outside_the_set_is_refused_however_the_path_is_spelt() {
    let (cluster, account, [a, z]) = seeded(["a", "z"]).await;
    let hop = Hop::start(&cluster).await;
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder.namespaces(&[&a]).args(["--confine"]).start().await;
    let encoded = z.replace('-', "%2D");
    for target in [
        format!("/api/v1/namespaces/{z}/configmaps"),
        format!("/api/v1/namespaces/{z}/configmaps/x/"),
        format!("/api/v1/namespaces/{z}/configmaps?watch=1&timeoutSeconds=1"),
        format!("/api/v1/namespaces/{z}/pods/x/log"),
        format!("/api/v1/namespaces/{z}"),
        format!("/api/v1/watch/namespaces/{z}/configmaps?timeoutSeconds=1"),
        format!("/api/v1/namespaces/{encoded}/configmaps"),
        format!("/%61pi/v1/%6Eamespaces%2f{z}%2Fconfigmaps"),
        format!("//api/v1//namespaces/{z}/configmaps"),
        format!("/api/v1/namespaces/{a}/../{z}/configmaps"),
        format!("/api/v1/namespaces/{a}/%2e%2e/{z}/configmaps"),
        format!("/apis/example.com/v1/namespaces/{z}/unknowns"),
        format!("/sets/default/api/v1/namespaces/{z}/configmaps"),
        format!("http://localhost/api/v1/namespaces/{z}/configmaps"),
    ] {
        let reply = get_verbatim(&nsmux, &target).await;
        assert!(
            reply.starts_with("HTTP/1.1 403") && reply.contains("--confine"),
            "{target}: {reply}"
        );
    }
    let client = nsmux.client();
    assert_confined(client.post(&CONFIGMAPS.within(&z), &named("y")).await);
    assert_confined(
        client
            .send(Method::DELETE, &CONFIGMAPS.within(&z), None)
            .await,
    );
    assert_confined(
        client
            .with_token(cluster.admin_token())
            .get(&CONFIGMAPS.within(&z))
            .await,
    );
    assert_eq!(
        hop.count(&Requests::all().that("name z", move |seen| seen.target.contains(&z))),
        0
    );

    client.create(CONFIGMAPS, &a, named("y")).await;
    assert_eq!(
        listed(&client, CONFIGMAPS).await,
        [format!("{a}/x"), format!("{a}/y")]
    );
    assert_eq!(client.get("/version").await.status, 200);
}

#[tokio::test]
async fn only_leases_are_allowed_in_the_own_namespace() {
    let (_cluster, account, [a, z]) = seeded(["a", "z"]).await;
    let own = &account.namespace;
    account.grant(&[own, &z], &[LEASES, CONFIGMAPS], ALL).await;
    let nsmux = serve(&account, &["--namespaces", &a, "--confine"]).await;
    let client = nsmux.client();
    client.create(LEASES, own, named("leader")).await;
    client
        .patch(
            LEASES,
            own,
            "leader",
            json!({"spec": {"holderIdentity": "me"}}),
        )
        .await;
    assert_confined(client.get(&CONFIGMAPS.within(own)).await);
    assert_confined(client.get(&LEASES.within(&z)).await);
}

#[tokio::test]
async fn confinement_is_per_set_and_kind_and_follows_reloads() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant(&[&a, &b], &[SECRETS], READ).await;
    let with = |confine: bool| {
        let other = json!({"namespaces": [a, b], "kinds": {"secrets": {"namespaces": [a]}}});
        json!({"confine": confine, "sets": {"default": {"namespaces": [a]}, "other": other}})
    };
    let config = File::config(with(true));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let (root, other) = (nsmux.client(), nsmux.client().under("/sets/other"));
    assert_confined(root.get(&CONFIGMAPS.within(&b)).await);
    assert_confined(other.get(&SECRETS.within(&b)).await);
    assert_eq!(keys(&other.list(&CONFIGMAPS.within(&b)).await), seeds([&b]));
    config.write(with(false));
    until("the reload", async || {
        root.answers(&CONFIGMAPS.within(&b)).await
    })
    .await;
}
