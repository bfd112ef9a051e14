//! Starting, the state folder, the admin port, and stopping.

use futures::StreamExt;
use tokio::net::TcpListener;

use super::{
    relay::{Manner, Relay},
    *,
};
use crate::support::hop::{Fault, Requests};

/// nsmux must end with one line that holds `words`.
async fn assert_fails(nsmux: NsmuxBuilder, words: &str) -> String {
    let Output { stdout, stderr, .. } = nsmux.args(["--log-level=warn"]).fail().await;
    assert!(stderr.contains(words), "no {words:?} in {stderr}");
    assert_eq!(
        (stdout.as_str(), stderr.lines().count()),
        ("", 1),
        "{stderr}"
    );
    stderr
}

#[tokio::test]
async fn a_bad_kubeconfig_ends_the_start_with_one_message_that_quotes_no_token() {
    let tenant = Tenant::new().await;
    let failing = |script: &str| {
        let version = "client.authentication.k8s.io/v1beta1";
        json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}})
    };
    for (kubeconfig, words) in [
        (scratch().join("absent"), "No such file"),
        (file("empty", ""), "no current context"),
        (
            tenant.kubeconfig_as(json!({"token": "hunter2\nmore"})),
            "more than one line",
        ),
        (
            file("broken", "users:\n- user: {token: hunter2\n  name: ["),
            "malformed at line",
        ),
        (
            tenant.kubeconfig_with(json!({"server": "localhost:6443/x"})),
            "https://",
        ),
        (
            tenant.kubeconfig_with(json!({"proxy-url": "ftp://me:hunter2@localhost"})),
            "socks5://",
        ),
        (
            tenant.kubeconfig_with(json!({"certificate-authority-data": "eA=="})),
            "no PEM certificate",
        ),
        (
            tenant.kubeconfig_as(json!({"tokenFile": scratch().join("absent")})),
            "token file",
        ),
        (
            tenant.kubeconfig_as(failing("echo hunter2; exit 3")),
            "plugin sh: it failed",
        ),
        (
            tenant.kubeconfig_as(failing("echo '{hunter2'")),
            "did not print an ExecCredential",
        ),
    ] {
        let message = assert_fails(tenant.nsmux_on(kubeconfig), words).await;
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert_fails(
        tenant.nsmux().args(["--context=other"]),
        "no context \"other\"",
    )
    .await;
}

#[tokio::test]
async fn a_busy_port_or_state_folder_ends_the_start() {
    let tenant = Tenant::new().await;
    let first = tenant.nsmux().start().await;
    let written = yaml(&first.kubeconfig());
    for flag in ["--listen", "--admin-listen"] {
        let second = tenant.nsmux().args([flag, &first.address().to_string()]);
        assert_fails(second, &format!("{} (see {flag})", first.address())).await;
    }
    assert_fails(tenant.nsmux().state_dir(first.state_dir()), "another nsmux").await;
    assert_fails(tenant.nsmux().state_dir(file("plain", "")), "--state-dir").await;
    assert_eq!(yaml(&first.kubeconfig()), written);
}

#[tokio::test]
async fn listening_beyond_loopback_needs_tls() {
    let tenant = Tenant::new().await;
    for address in ["0.0.0.0:0", ":0", "[::]:0"] {
        let nsmux = tenant.nsmux().args(["--tls=false", "--listen", address]);
        assert_fails(nsmux, "drop --tls=false").await;
    }
}

#[tokio::test]
async fn an_upstream_that_is_nsmux_itself_is_refused() {
    let tenant = Tenant::new().await;
    let mut earlier = tenant.nsmux().start().await;
    earlier.kill().await;
    assert_fails(tenant.nsmux_on(earlier.kubeconfig()), "nsmux itself").await;

    let address = earlier.address();
    let alias = Relay::start(address, Manner::Plain).await;
    for server in [
        format!("https://localhost:{}", address.port()),
        format!("http://{}", alias.address),
    ] {
        let nsmux = tenant.nsmux_on(tenant.cluster.kubeconfig(&server, json!({}), "default"));
        assert_fails(
            nsmux.args(["--listen", &address.to_string()]),
            "nsmux itself",
        )
        .await;
    }
}

#[tokio::test]
async fn port_zero_and_the_default_folder_work_and_keep_other_users_out() {
    let tenant = Tenant::new().await;
    let home = scratch();
    let mut command = Nsmux::command();
    command
        .args([
            "serve",
            "--listen=localhost:0",
            "--admin-listen=127.0.0.1:0",
            "--log-format=json",
        ])
        .env("KUBECONFIG", tenant.account.kubeconfig())
        .env("HOME", &home);
    let nsmux = Process::spawn(&mut command);
    nsmux.printed("\"serving\"").await;
    let logs = nsmux.stderr();
    let lines: Vec<Value> = logs
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let serving = lines
        .iter()
        .find(|line| line["message"] == "serving")
        .unwrap();
    let url = serving["url"].as_str().unwrap();

    let folder = home
        .join(".local/state/nsmux")
        .join(url.rsplit(':').next().unwrap());
    assert_eq!(mode(&folder), 0o700);
    let written = yaml(&folder.join("kubeconfig"));
    assert_eq!(written["clusters"][0]["cluster"]["server"], url);
    assert_eq!(mode(folder.join("kubeconfig")), 0o600);
    let bundle = fs::read_to_string(folder.join("ca.crt")).unwrap();
    let stranger = Client::new(url, Some(&bundle));
    assert_status(
        &stranger.get(&tenant.configmaps()).await,
        401,
        "bearer token",
    );
    let upstream = yaml(&tenant.account.kubeconfig());
    let namespace = |config: &Value| config["contexts"][0]["context"]["namespace"].clone();
    assert_eq!(namespace(&written), namespace(&upstream));

    let whoami = ["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"];
    assert_eq!(
        run(&mut kubectl(folder.join("kubeconfig"), whoami))
            .await
            .ok(),
        tenant.account.user()
    );
    let admin = fs::read_to_string(folder.join("admin-url")).unwrap();
    assert!(Client::new(admin.trim(), None).answers("/healthz").await);
    assert_eq!(nsmux.stdout(), "");
}

#[tokio::test]
async fn each_set_has_a_context_which_follows_the_config_file() {
    let tenant = Tenant::new().await;
    let namespace = &tenant.namespace;
    tenant
        .cluster
        .admin()
        .create(CONFIGMAPS, namespace, named("x"))
        .await;
    let sets = |other: &str| {
        format!(
            "defaultSet: main\nsets:\n  main: {{namespaces: [default]}}\n  {other}: {{namespaces: [{namespace}]}}\n"
        )
    };
    let config = file("nsmux.yaml", sets("blue"));
    let nsmux = Nsmux::builder(tenant.account.kubeconfig())
        .env("NSMUX_CONFIG", &config)
        .start()
        .await;
    let get = async |context: &str| {
        let args = ["--context", context, "get", "configmaps", "-A", "-o=name"];
        run(&mut kubectl(nsmux.kubeconfig(), args)).await
    };
    assert_eq!(get("blue").await.ok(), "configmap/x\n");

    replace(&config, sets("green"));
    let written = || fs::read_to_string(nsmux.kubeconfig()).unwrap();
    until("the new context", async || written().contains("green")).await;
    assert!(!written().contains("blue"));
    assert_eq!(get("green").await.ok(), "configmap/x\n");
}

#[tokio::test]
async fn an_unreachable_api_server_delays_readiness_and_nothing_else() {
    let tenant = Tenant::new().await;
    let port = Port::reserve();
    let nsmux = tenant
        .nsmux_on(tenant.account.kubeconfig_via(port.address()))
        .spawn();
    nsmux.logged("cannot reach the API server").await;
    nsmux.logged("serving").await;
    assert_eq!(nsmux.admin().get("/healthz").await.status, 200);
    let readiness = nsmux.admin().get("/readyz").await;
    assert_status(&readiness, 503, "upstream:");
    assert!(!readiness.text().contains("127.0.0.1"), "{readiness:?}");
    assert_status(&nsmux.client().get("/version").await, 503, "refused");

    let listener = TcpListener::bind(port.address()).await.unwrap();
    let _relay = Relay::on(listener, tenant.cluster.address(), Manner::Plain);
    nsmux.ready().await;
    nsmux.client().list(&CONFIGMAPS.all()).await;
}

#[tokio::test]
async fn the_admin_port_serves_metrics_and_status_and_no_api() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    let _watch = nsmux
        .client()
        .watch(&format!("{}?watch=1", CONFIGMAPS.all()))
        .await;
    assert!(nsmux.metric("nsmux_tasks", &[]).await > 0.0);
    if cfg!(target_os = "linux") {
        assert!(nsmux.metric("process_open_fds", &[]).await > 3.0);
        assert!(nsmux.metric("process_resident_memory_bytes", &[]).await > 1e6);
    }
    let status = nsmux.admin().get("/status").await.ok().to_string();
    assert!(status.contains("configmaps"), "{status}");
    assert_status(
        &nsmux.admin().get(&tenant.configmaps()).await,
        404,
        "admin port",
    );
}

#[tokio::test]
async fn sigterm_ends_watches_cleanly_and_lets_a_write_finish() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let mut nsmux = tenant
        .nsmux_via(&hop)
        .args(["--shutdown-grace=1h"])
        .start()
        .await;
    let mut watches = Vec::new();
    for client in [nsmux.client(), nsmux.client().http2()] {
        for path in [CONFIGMAPS.all(), tenant.configmaps()] {
            watches.push(client.watch(&format!("{path}?watch=1")).await);
        }
    }
    let _unused = send_raw(nsmux.address(), "").await;

    let (client, writes) = (nsmux.client(), Requests::writes(CONFIGMAPS));
    let held = hop.on(writes.clone(), Fault::HoldReply);
    tokio::join!(
        client.create(CONFIGMAPS, &tenant.namespace, named("x")),
        async {
            hop.until_seen(&writes, 1).await;
            nsmux.signal(Signal::SIGTERM);
            for watch in &mut watches {
                assert!(watch.rest().await.iter().all(|event| event.kind != "ERROR"));
            }
            assert_status(&nsmux.admin().get("/readyz").await, 503, "shutting down");
            drop(held);
        }
    );
    assert!(nsmux.exited().await.success());
}

#[tokio::test]
async fn sigterm_closes_websocket_watches_with_a_close_frame() {
    let tenant = Tenant::new().await;
    let mut nsmux = tenant.nsmux().args(["--shutdown-grace=1h"]).start().await;
    let mut sockets = Vec::new();
    for path in [CONFIGMAPS.all(), tenant.configmaps()] {
        sockets.push(
            websocket(&nsmux, &format!("{path}?watch=1"), None)
                .await
                .unwrap(),
        );
    }
    nsmux.signal(Signal::SIGTERM);
    for mut socket in sockets {
        let last = within("the close frame", socket.next()).await;
        assert!(
            matches!(&last, Some(Ok(message)) if message.is_close()),
            "{last:?}"
        );
    }
    assert!(nsmux.exited().await.success());
}

#[tokio::test]
async fn a_request_that_hangs_is_cut_off_by_the_grace_period_or_a_second_signal() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let lists = Requests::lists(CONFIGMAPS);
    let _held = hop.on(lists.clone(), Fault::HoldReply);
    for (grace, last_line) in [("100ms", "--shutdown-grace"), ("1h", "second signal")] {
        let mut nsmux = tenant
            .nsmux_via(&hop)
            .args(["--shutdown-grace", grace])
            .start()
            .await;
        hop.forget();
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n",
            tenant.configmaps()
        );
        let _hanging = send_raw(nsmux.address(), &request).await;
        hop.until_seen(&lists, 1).await;
        nsmux.signal(Signal::SIGTERM);
        if grace == "1h" {
            nsmux.logged("shutting down").await;
            nsmux.signal(Signal::SIGINT);
        }
        assert!(nsmux.exited().await.success());
        assert!(nsmux.logs().contains(last_line), "{}", nsmux.logs());
    }
}
