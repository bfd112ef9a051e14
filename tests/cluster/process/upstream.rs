//! Each way to find the API server and to prove who nsmux is.

use std::sync::Arc;

use base64::prelude::*;
use futures::future::join_all;
use tokio::net::TcpListener;

use super::{
    relay::{Manner, Relay},
    *,
};
use crate::support::hop::{Fault, Requests};

/// A name in the API server's certificate that only the relay can lead to.
const BEHIND_PROXY: &str = "https://kubernetes.default.svc:6443";

async fn assert_works(tenant: &Tenant, nsmux: NsmuxBuilder) -> Nsmux {
    let nsmux = nsmux.start().await;
    assert_eq!(whoami(&nsmux.client()).await, tenant.account.user());
    nsmux
}

/// A user whose plugin prints the file, and notes each run in `runs` beside it.
fn plugin(credential: &Path) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "command": "sh",
        "args": ["-c", r#"echo run >> "${CREDENTIAL%/*}/runs"; cat "$CREDENTIAL""#],
        "env": [{"name": "CREDENTIAL", "value": credential}],
    }})
}

fn credential(status: Value) -> String {
    let version = "client.authentication.k8s.io/v1";
    json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string()
}

#[tokio::test]
async fn an_inline_token_may_end_with_a_newline_and_an_empty_context_means_the_current() {
    let tenant = Tenant::new().await;
    let kubeconfig = tenant.kubeconfig_as(json!({"token": format!("{}\n", tenant.account.token)}));
    assert_works(
        &tenant,
        tenant.nsmux_on(kubeconfig).env("NSMUX_CONTEXT", ""),
    )
    .await;
}

#[tokio::test]
async fn a_client_certificate_identifies_nsmux() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux_on(tenant.certificate_kubeconfig("carol", &[]));
    assert_eq!(whoami(&nsmux.start().await.client()).await, "carol");
}

#[tokio::test]
async fn a_plugin_runs_once_and_again_when_its_token_is_refused() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let output = file(
        "credential",
        credential(json!({"token": tenant.account.token})),
    );
    let url = format!("https://{}", hop.address());
    let kubeconfig = tenant.cluster.kubeconfig(&url, plugin(&output), "default");
    let nsmux = assert_works(&tenant, tenant.nsmux_on(kubeconfig)).await;
    let runs = || {
        fs::read_to_string(output.with_file_name("runs"))
            .unwrap()
            .lines()
            .count()
    };
    assert_eq!(runs(), 1);

    let old = format!("Bearer {}", tenant.account.token);
    let stale = Requests::all().that("with the old token", move |seen| {
        seen.header("authorization") == Some(&old)
    });
    let _revoked = hop.on(stale, Fault::Answer(401));
    replace(
        &output,
        credential(json!({"token": tenant.account.new_token().await})),
    );
    nsmux.client().list(&tenant.configmaps()).await;
    assert_eq!(runs(), 2);
}

#[tokio::test]
async fn a_plugin_may_give_a_certificate_and_renew_it() {
    let tenant = Tenant::new().await;
    let issue = |pki: &Pki| {
        let (certificate, key) = pki.client_certificate("dave", &[]);
        credential(json!({"clientCertificateData": certificate, "clientKeyData": key}))
    };
    let output = file("credential", issue(&Pki::new(&scratch())));
    let nsmux = tenant
        .nsmux_on(tenant.kubeconfig_as(plugin(&output)))
        .spawn();
    nsmux.logged("401").await;
    assert_status(&nsmux.admin().get("/readyz").await, 503, "upstream:");

    replace(&output, issue(tenant.cluster.pki()));
    nsmux.ready().await;
    assert_eq!(whoami(&nsmux.client()).await, "dave");
}

#[tokio::test]
async fn tls_server_name_is_the_name_that_is_verified() {
    let tenant = Tenant::new().await;
    let named =
        |name: &str| tenant.nsmux_on(tenant.kubeconfig_with(json!({"tls-server-name": name})));
    assert_works(&tenant, named("kubernetes.default.svc")).await;

    let wrong = named("elsewhere.invalid").spawn();
    wrong.logged("not valid for name").await;
    assert_status(&wrong.admin().get("/readyz").await, 503, "upstream:");
}

#[tokio::test]
async fn proxy_url_may_be_http_https_or_socks5() {
    let tenant = Tenant::new().await;
    let pki = tenant.cluster.pki();
    let basic = format!("Basic {}", BASE64_STANDARD.encode("me:s@cret"));
    for (scheme, manner, proof) in [
        ("http", Manner::HttpProxy, basic.as_str()),
        (
            "https",
            Manner::HttpsProxy(Arc::new(pki.server_config()).into()),
            &basic,
        ),
        ("socks5", Manner::SocksProxy, "me s@cret"),
    ] {
        // Elsewhere the system's trust cannot be set by a variable.
        if scheme == "https" && !cfg!(target_os = "linux") {
            continue;
        }
        let proxy = Relay::start(tenant.cluster.address(), manner).await;
        let url = format!("{scheme}://me:s%40cret@{}", proxy.address);
        let kubeconfig = tenant.kubeconfig_with(json!({"server": BEHIND_PROXY, "proxy-url": url}));
        let nsmux = tenant
            .nsmux_on(kubeconfig)
            .env("SSL_CERT_FILE", &pki.ca_file);
        let nsmux = assert_works(&tenant, nsmux).await;
        let greetings = proxy.greetings();
        assert!(greetings.contains(proof), "{greetings}");
        assert!(greetings.contains("kubernetes.default.svc"), "{greetings}");
        assert!(!nsmux.logs().contains("cret"), "{}", nsmux.logs());
    }
}

#[tokio::test]
async fn https_proxy_applies_except_to_loopback() {
    let tenant = Tenant::new().await;
    let proxy = Relay::start(tenant.cluster.address(), Manner::HttpProxy).await;
    let url = format!("http://{}", proxy.address);
    assert_works(&tenant, tenant.nsmux().env("HTTPS_PROXY", &url)).await;
    assert_eq!(proxy.greetings(), "");

    let remote = tenant.nsmux_on(tenant.kubeconfig_with(json!({"server": BEHIND_PROXY})));
    assert_works(&tenant, remote.env("HTTPS_PROXY", &url)).await;
    assert!(
        proxy
            .greetings()
            .starts_with("CONNECT kubernetes.default.svc:6443")
    );
}

#[tokio::test]
async fn the_server_may_have_an_ipv6_address() {
    let tenant = Tenant::new().await;
    let mut relay = None;
    let cluster = match TcpListener::bind("[::1]:0").await {
        Ok(listener) => {
            let relay = relay.insert(Relay::on(listener, tenant.cluster.address(), Manner::Plain));
            json!({"server": format!("https://{}", relay.address)})
        }
        // Containers often have IPv6 sockets but no ::1.
        Err(_) => json!({
            "server": format!("https://[::ffff:127.0.0.1]:{}", tenant.cluster.address().port()),
            "tls-server-name": "::1",
        }),
    };
    assert_works(&tenant, tenant.nsmux_on(tenant.kubeconfig_with(cluster))).await;
}

#[tokio::test]
async fn a_path_prefix_goes_before_every_request() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let strip = |target: &str| {
        target
            .strip_prefix("/k8s/c-1")
            .unwrap_or("/api/v0")
            .to_owned()
    };
    let _prefix = hop.on(Requests::all(), Fault::RewriteTarget(Arc::new(strip)));
    let server = format!("https://{}/k8s/c-1/", hop.address());
    let nsmux = tenant.nsmux_on(tenant.kubeconfig_with(json!({"server": server})));
    let nsmux = assert_works(&tenant, nsmux).await;
    nsmux.client().list(&CONFIGMAPS.all()).await;
}

#[tokio::test]
async fn a_write_does_not_wait_behind_watches_at_the_stream_limit() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    let client = nsmux.client();
    let path = format!("{}?watch=1&resourceVersion=0", tenant.configmaps());
    let mut watches = join_all((0..230).map(|_| client.watch(&path))).await;

    client
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;
    for watch in &mut watches {
        assert_eq!(watch.next_change().await.kind, "ADDED");
    }
    // The API server allows 100 streams on each, or 1,000 in older versions.
    let connections = nsmux.metric("nsmux_upstream_connections", &[]).await;
    assert!(connections <= 3.0, "{connections} connections");
}

#[tokio::test]
async fn http1_connections_are_used_again_and_opened_as_needed() {
    let tenant = Tenant::new().await;
    let hop = Hop::start_http1(&tenant.cluster).await;
    let nsmux = assert_works(&tenant, tenant.nsmux_via(&hop)).await;
    let client = nsmux.client();
    for _ in 0..30 {
        client.list(&tenant.configmaps()).await;
    }
    assert!(hop.connections().len() < 15, "{:?}", hop.connections());

    let path = format!("{}?watch=1&resourceVersion=0", tenant.configmaps());
    let mut watches = join_all((0..40).map(|_| client.watch(&path))).await;
    client
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;
    for watch in &mut watches {
        assert_eq!(watch.next_change().await.kind, "ADDED");
    }
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_given_up() {
    let tenant = Tenant::new().await;
    let relay = Relay::start(tenant.cluster.address(), Manner::Plain).await;
    let nsmux = tenant
        .nsmux_on(tenant.account.kubeconfig_via(relay.address))
        .start()
        .await;
    let client = nsmux.client();
    let mut watch = client
        .watch(&format!("{}?watch=1", tenant.configmaps()))
        .await;

    relay.go_silent();
    client.list(&tenant.configmaps()).await;
    let end = watch.next_within(PATIENCE).await;
    assert!(matches!(end, Err(Stop::Broken(_))), "{end:?}");
}

#[tokio::test]
async fn after_sleep_a_write_waits_for_a_connection_that_is_alive() {
    let tenant = Tenant::new().await;
    let cluster = &tenant.cluster;
    for hop in [Hop::start(cluster).await, Hop::start_http1(cluster).await] {
        let relay = Relay::start(hop.address(), Manner::Plain).await;
        let kubeconfig = tenant.account.kubeconfig_via(relay.address);
        let nsmux = tenant.nsmux_on(kubeconfig).start().await;
        relay.go_silent();
        // The sleep is the fault. Sent on the old connection, the write would end in a 503.
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        let object = named(&unique("x"));
        (nsmux.client().create(CONFIGMAPS, &tenant.namespace, object)).await;
    }
}

#[tokio::test]
async fn a_slow_reply_is_not_taken_for_a_dead_connection() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let nsmux = tenant.nsmux_via(&hop).start().await;
    let (client, writes) = (nsmux.client(), Requests::writes(CONFIGMAPS));
    let held = hop.on(writes.clone(), Fault::HoldReply);
    tokio::join!(
        client.create(CONFIGMAPS, &tenant.namespace, named("x")),
        async {
            hop.until_seen(&writes, 1).await;
            tokio::time::sleep(std::time::Duration::from_secs(4)).await;
            drop(held);
        }
    );
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    let connections = async || nsmux.metric("nsmux_upstream_connections", &[]).await;
    assert_eq!(connections().await, 1.0);
    until("the connection to close", async || {
        connections().await == 0.0
    })
    .await;
    nsmux.client().list(&tenant.configmaps()).await;
}

#[tokio::test]
async fn an_outage_gets_503s_and_few_dials_and_ends_by_itself() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let nsmux = tenant.nsmux_via(&hop).start().await;
    let (client, path) = (nsmux.client(), tenant.configmaps());
    hop.drop_new_connections(true);
    hop.hang_up(hop::Hangup::Reset);
    assert_status(&client.get(&path).await, 503, "API server");

    hop.forget();
    let began = std::time::Instant::now();
    for reply in join_all((0..200).map(|_| client.get(&path))).await {
        assert_status(&reply, 503, "cannot reach the API server");
    }
    let (dials, allowed) = (
        hop.connections().len(),
        began.elapsed().as_millis() / 100 + 2,
    );
    assert!(
        dials as u128 <= allowed,
        "{dials} dials in {:?}",
        began.elapsed()
    );
    assert_eq!(nsmux.admin().get("/readyz").await.status, 200);

    hop.drop_new_connections(false);
    until("the outage to end", async || {
        client.get(&path).await.status == 200
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Linux user namespaces, to stage a service account's files"]
async fn in_a_pod_the_service_account_is_used() {
    let tenant = Tenant::new().await;
    let (files, state, port) = (scratch(), scratch(), Port::reserve());
    fs::write(files.join("token"), &tenant.account.token).unwrap();
    fs::write(files.join("namespace"), &tenant.namespace).unwrap();
    fs::write(files.join("ca.crt"), &tenant.cluster.pki().ca_pem).unwrap();
    let stage = r#"mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@""#;
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", stage])
        .args([&files, Nsmux::binary()])
        .args(["serve", "--tls", "--admin-listen=127.0.0.1:0"])
        .arg(format!("--listen={}", port.address()))
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", scratch())
        .env("NSMUX_STATE_DIR", &state)
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env(
            "KUBERNETES_SERVICE_PORT",
            tenant.cluster.address().port().to_string(),
        );
    let nsmux = Process::spawn(&mut command);
    nsmux.printed("serving").await;

    let ca = fs::read_to_string(state.join("ca.crt")).unwrap();
    let app = Client::new(format!("https://{}", port.address()), Some(&ca));
    let app = app.with_token(&tenant.account.token);
    app.create(CONFIGMAPS, &tenant.namespace, named("x")).await;
    assert_eq!(
        keys(&app.list(&CONFIGMAPS.all()).await),
        [format!("{}/x", tenant.namespace)]
    );
    assert!(state.join("token").is_symlink() && state.join("namespace").is_symlink());
}
