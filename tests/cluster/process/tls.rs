//! `--tls`

use super::*;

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
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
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

    assert_eq!(mode(shared.join("private")), 0o700);
    for (folder, expected) in [(shared.clone(), 0o644), (shared.join("private"), 0o600)] {
        let paths = fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.is_file() && !path.ends_with("lock")) {
            let text = fs::read_to_string(&path).unwrap();
            assert_eq!(mode(&path), expected, "{path:?}");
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
