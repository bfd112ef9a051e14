//! TLS, and the tokens that let a client in.

use super::{
    relay::{Manner, Relay},
    *,
};

fn client_by_bundle(nsmux: &Nsmux) -> Client {
    let bundle = fs::read_to_string(nsmux.state_dir().join("ca.crt")).unwrap();
    Client::new(format!("https://{}", nsmux.address()), Some(&bundle))
}

#[tokio::test]
async fn the_written_kubeconfig_works_and_no_token_gets_401() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().args(["--tls"]).start().await;
    for client in [nsmux.client(), nsmux.client().http2()] {
        assert_eq!(whoami(&client).await, tenant.account.user());
        client.list(&CONFIGMAPS.all()).await;
        assert_status(
            &client.anonymous().get("/version").await,
            401,
            "bearer token",
        );
    }
    run(&mut kubectl(
        nsmux.kubeconfig(),
        ["get", "configmaps", "-A"],
    ))
    .await
    .ok();

    let plain = Client::new(format!("http://{}", nsmux.address()), None);
    assert_status(&plain.get("/version").await, 400, "https://");
    assert_eq!(nsmux.admin().get("/healthz").await.status, 200);
}

#[tokio::test]
async fn any_other_token_is_judged_upstream() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().args(["--tls"]).start().await;
    let other = tenant.cluster.account().await;
    let client = nsmux.client().with_token(&other.token);
    assert_eq!(whoami(&client).await, other.user());
    assert_status(
        &client.get(&CONFIGMAPS.all()).await,
        403,
        "at the cluster scope",
    );
    assert_eq!(
        client
            .with_token("wrong")
            .get(&CONFIGMAPS.all())
            .await
            .status,
        401
    );
}

#[tokio::test]
async fn the_accounts_token_uses_the_cache_across_rotations_and_restarts() {
    let tenant = Tenant::new().await;
    let tokens = [
        tenant.account.token.clone(),
        tenant.account.new_token().await,
    ];
    assert_ne!(tokens[0], tokens[1]);
    let mounted = file("token", &tokens[0]);
    let kubeconfig = tenant.kubeconfig_as(json!({"tokenFile": mounted}));
    let mut nsmux = tenant.nsmux_on(kubeconfig).args(["--tls"]).start().await;

    replace(&mounted, &tokens[1]);
    for _ in 0..2 {
        for token in &tokens {
            client_by_bundle(&nsmux)
                .with_token(token)
                .list(&CONFIGMAPS.all())
                .await;
        }
        nsmux.restart().await;
    }
}

#[tokio::test]
async fn a_rotated_token_counts_only_while_the_api_server_takes_it() {
    let tenant = Tenant::new().await;
    let (admin, account) = (tenant.cluster.admin(), &tenant.account);
    // Deleting the Secret revokes a token that is bound to it.
    admin
        .create(SECRETS, &account.namespace, named("anchor"))
        .await;
    let anchor = json!({"apiVersion": "v1", "kind": "Secret", "name": "anchor"});
    let path = SERVICE_ACCOUNTS.object(&account.namespace, &account.name) + "/token";
    let issued = admin
        .post(&path, &json!({"spec": {"boundObjectRef": anchor}}))
        .await
        .ok();
    let old = issued["status"]["token"].as_str().unwrap();
    let mounted = file("token", old);
    let kubeconfig = tenant.kubeconfig_as(json!({"tokenFile": mounted}));
    let mut nsmux = tenant.nsmux_on(kubeconfig).args(["--tls"]).start().await;

    replace(&mounted, &account.token);
    let app = client_by_bundle(&nsmux).with_token(old);
    app.list(&CONFIGMAPS.all()).await;
    admin.delete(SECRETS, &account.namespace, "anchor").await;
    until("the revocation", async || {
        tenant.cluster.client(old).get("/version").await.status == 401
    })
    .await;
    for _ in 0..2 {
        let app = client_by_bundle(&nsmux).with_token(old);
        assert_eq!(
            app.post(&tenant.configmaps(), &named("x")).await.status,
            401
        );
        assert_eq!(app.get(&CONFIGMAPS.all()).await.status, 401);
        app.with_token(&account.token).list(&CONFIGMAPS.all()).await;
        nsmux.restart().await;
    }

    // Another user's token in the file is judged upstream, as that user's.
    let other = tenant.cluster.account().await;
    replace(&mounted, &other.token);
    let client = client_by_bundle(&nsmux).with_token(&other.token);
    assert_eq!(whoami(&client).await, other.user());
}

#[tokio::test]
async fn status_needs_a_token_of_its_own_which_the_command_finds() {
    let tenant = Tenant::new().await;
    let folder = scratch().join("an odd näme");
    let nsmux = tenant
        .nsmux()
        .state_dir(&folder)
        .args(["--tls"])
        .start()
        .await;
    let stranger = nsmux.admin().anonymous();
    let refused = stranger.get("/status").await;
    assert_status(&refused, 401, "nsmux status");
    assert!(!refused.text().contains(&tenant.namespace), "{refused:?}");
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert!(stranger.answers(path).await, "{path}");
    }

    let token = |name: &str| fs::read_to_string(folder.join("private").join(name)).unwrap();
    assert_eq!(
        stranger
            .with_token(&token("token"))
            .get("/status")
            .await
            .status,
        401
    );
    let api = nsmux.client().with_token(&token("status-token"));
    assert_eq!(api.get(&tenant.configmaps()).await.status, 401);

    let status = async |address: SocketAddr| {
        run(Nsmux::command().args([
            "status",
            &format!("--admin-url=localhost:{}", address.port()),
        ]))
        .await
    };
    assert!(
        status(nsmux.admin_address())
            .await
            .ok()
            .contains(&tenant.namespace)
    );
    // Whoever answers on another port does not get the token by naming the folder.
    let elsewhere = Relay::start(nsmux.admin_address(), Manner::Plain).await;
    let refused = status(elsewhere.address).await;
    assert!(
        refused.stderr.contains("cannot read the token"),
        "{refused:?}"
    );
}

#[tokio::test]
async fn the_ca_and_token_outlast_restarts_and_new_names() {
    let tenant = Tenant::new().await;
    let mut first = tenant.nsmux().args(["--tls"]).start().await;
    let (client, written) = (first.client(), yaml(&first.kubeconfig()));
    first.restart().await;
    assert_eq!(yaml(&first.kubeconfig()), written);
    client.list("/version").await;
    let named = |client: &Client, host: &str| client.with_header("host", host);
    assert_status(
        &named(&client, "nsmux.example").get("/version").await,
        403,
        "Host",
    );

    let bundle = fs::read_to_string(first.state_dir().join("ca.crt")).unwrap();
    first.kill().await;
    let second = tenant.nsmux().state_dir(first.state_dir());
    let second = second
        .args(["--tls-san", "nsmux.example, *.pods.example,"])
        .start()
        .await;
    let token = written["users"][0]["user"]["token"].as_str().unwrap();
    let client =
        Client::new(format!("https://{}", second.address()), Some(&bundle)).with_token(token);
    for host in ["nsmux.example:443", "a.pods.example"] {
        named(&client, host).list("/version").await;
    }
    assert_status(
        &named(&client, "pods.example").get("/version").await,
        403,
        "Host",
    );
}

#[tokio::test]
async fn shared_files_hold_both_cas_and_no_secret_of_the_clusters() {
    let tenant = Tenant::new().await;
    let shared = scratch();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o755)).unwrap();
    let nsmux = tenant
        .nsmux()
        .state_dir(&shared)
        .args(["--tls"])
        .start()
        .await;

    let bundle = fs::read_to_string(shared.join("ca.crt")).unwrap();
    let direct = Client::new(tenant.cluster.url(), Some(&bundle));
    direct
        .with_token(&tenant.account.token)
        .list("/version")
        .await;
    client_by_bundle(&nsmux)
        .with_token(&tenant.account.token)
        .list("/version")
        .await;

    let token = fs::read_to_string(shared.join("private/token")).unwrap();
    assert_eq!(mode(shared.join("private")), 0o700);
    for (folder, expected) in [(shared.clone(), 0o644), (shared.join("private"), 0o600)] {
        let paths = fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.is_file() && !path.ends_with("lock")) {
            let text = fs::read_to_string(&path).unwrap();
            let holds_token = path == nsmux.kubeconfig();
            assert_eq!(
                mode(&path),
                if holds_token { 0o600 } else { expected },
                "{path:?}"
            );
            assert!(
                mode(&path) == 0o600 || !text.contains(token.trim()),
                "{path:?}"
            );
            assert!(!text.contains(&tenant.account.token), "{path:?}");
            assert!(
                expected == 0o600 || !text.contains("PRIVATE KEY"),
                "{path:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_given_certificate_is_served_and_its_renewal_too() {
    let tenant = Tenant::new().await;
    let [old, new] = [(); 2].map(|()| Pki::new(&scratch()));
    let combined = |pki: &Pki| [&pki.cert_pem[..], &pki.ca_pem, &pki.key_pem].concat();
    let pem = file("tls.pem", combined(&old));
    let nsmux = tenant
        .nsmux()
        .env("NSMUX_TLS_CERT", &pem)
        .env("NSMUX_TLS_KEY", &pem)
        .start()
        .await;
    let trusting = |pki: &Pki| {
        let client = Client::new(format!("https://{}", nsmux.address()), Some(&pki.ca_pem));
        client.with_token(&tenant.account.token)
    };
    assert!(trusting(&old).answers("/version").await);
    let named = nsmux.client().with_header("host", "kubernetes.default.svc");
    named.list("/version").await;
    let bundle = fs::read_to_string(nsmux.state_dir().join("ca.crt")).unwrap();
    assert!(!bundle.contains("PRIVATE KEY"));

    replace(&pem, [&new.cert_pem[..], &old.key_pem].concat());
    nsmux.logged("cannot serve --tls-cert").await;
    assert!(trusting(&old).answers("/version").await);
    replace(&pem, combined(&new));
    until("the new certificate", async || {
        trusting(&new).answers("/version").await
    })
    .await;
    until("the new kubeconfig", async || {
        nsmux.client().answers("/version").await
    })
    .await;
}
