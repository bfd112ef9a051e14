//! Which cluster a client is talking to, and several nsmuxes side by side.

use super::*;

/// The account's kubeconfig, with its context, cluster and user named after `name`.
fn named_kubeconfig(account: &Account, name: &str) -> PathBuf {
    let mut config = yaml(&account.kubeconfig());
    for kind in ["cluster", "user"] {
        config[format!("{kind}s")][0]["name"] = format!("{name}-{kind}").into();
        config["contexts"][0]["context"][kind] = format!("{name}-{kind}").into();
    }
    config["contexts"][0]["name"] = name.into();
    config["current-context"] = name.into();
    file("kubeconfig", config.to_string())
}

#[tokio::test]
async fn the_upstreams_names_are_kept_and_shown_and_two_files_can_be_merged() {
    let cluster = Cluster::shared().await;
    let (one, two) = (cluster.account().await, cluster.account().await);
    let start = |account, name| {
        Nsmux::builder(named_kubeconfig(account, name))
            .args(["--tls"])
            .start()
    };
    let (prod, test) = tokio::join!(start(&one, "prod"), start(&two, "test"));

    let merged = format!(
        "{}:{}",
        prod.kubeconfig().display(),
        test.kubeconfig().display()
    );
    let ask = async |args: &str| run(&mut kubectl(&merged, args.split(' '))).await.ok();
    let names = "config view --minify -o=jsonpath={.current-context},{.clusters[0].name}";
    assert_eq!(ask(names).await, "prod,prod-cluster");
    for (context, account) in [
        ("prod", &one),
        ("test", &two),
        ("nsmux", &one),
        ("default", &one),
    ] {
        let whoami = format!("--context={context} auth whoami -o=jsonpath={{..username}}");
        assert_eq!(ask(&whoami).await, account.user());
    }

    prod.logged("cluster=prod-cluster user=prod-user").await;
    let url = format!("--admin-url={}", prod.admin_address());
    let status = run(Nsmux::command().args(["status", &url])).await.ok();
    let expected = format!(
        "Cluster prod-cluster at {}, as prod-user, by context prod.",
        cluster.url()
    );
    assert!(status.contains(&expected), "{status}");
}

#[tokio::test]
async fn with_free_ports_several_serve_side_by_side_and_each_comes_back_to_its_own() {
    let tenant = Tenant::new().await;
    let (busy, home) = (tenant.nsmux().start().await, scratch());
    let serve = |kubeconfig: &Path, flags: &[&str]| {
        let mut command = Nsmux::command();
        command
            .args(["serve", "--log-format=json"])
            .args(flags)
            .env("NSMUX_LISTEN", busy.address().to_string())
            .env("NSMUX_ADMIN_LISTEN", busy.admin_address().to_string())
            .env("KUBECONFIG", kubeconfig)
            .env("HOME", &home);
        Process::spawn(&mut command)
    };
    let written = async |nsmux: &Process| {
        nsmux.printed("\"serving\"").await;
        let logs = nsmux.stderr();
        let line = logs.lines().find(|line| line.contains("\"serving\""));
        let line: Value = serde_json::from_str(line.unwrap()).unwrap();
        let kubeconfig = line["kubeconfig"].as_str().unwrap().to_owned();
        run(&mut kubectl(&kubeconfig, ["get", "--raw=/version"]))
            .await
            .ok();
        kubeconfig
    };
    let upstream = named_kubeconfig(&tenant.account, &unique("context"));
    let refused = serve(&upstream, &[]).output().await;
    assert!(refused.stderr.contains("--free-ports"), "{refused:?}");

    // Another test may hold a context's port for a moment, so each try has a new context.
    until("a context to come back to its folder", async || {
        let upstream = named_kubeconfig(&tenant.account, &unique("context"));
        let start = || serve(&upstream, &["--free-ports"]);
        let first = start();
        let of_first = written(&first).await;
        assert_ne!(written(&start()).await, of_first);
        drop(first);
        written(&start()).await == of_first
    })
    .await;
}

#[tokio::test]
async fn many_runs_leave_in_kubectls_cache_what_one_does() {
    let tenant = Tenant::new().await;
    let cached_after_a_run = async |home: &Path, kubeconfig: &Path| {
        let mut command = Nsmux::command();
        command
            .args(["run", "--namespaces", &tenant.namespace, "--"])
            .arg(&tenant.cluster.assets().kubectl)
            .args(["get", "configmaps", "-A", "-v=6"])
            .env("KUBECONFIG", kubeconfig)
            .env("HOME", home);
        let output = run(&mut command).await;
        assert!(output.status.success(), "{output:?}");
        let files = run(std::process::Command::new("find").arg(home)).await.ok();
        (files.lines().count(), output.stderr.contains("/apis?"))
    };
    // Another test may hold a context's port for a moment, so each try has a new context.
    until("later runs to add nothing", async || {
        let (home, kubeconfig) = (
            scratch(),
            named_kubeconfig(&tenant.account, &unique("context")),
        );
        let (files, has_discovered) = cached_after_a_run(&home, &kubeconfig).await;
        assert!(files > 10 && has_discovered);
        for _ in 0..3 {
            if cached_after_a_run(&home, &kubeconfig).await != (files, false) {
                return false;
            }
        }
        true
    })
    .await;
}

/// Whether a client that loaded the kubeconfig earlier still gets in, even if it trusts any CA.
async fn gets_in(nsmux: &Nsmux, loaded: &Value) -> bool {
    let token = loaded["users"][0]["user"]["token"].as_str().unwrap();
    let gets_in = nsmux.client().with_token(token).answers("/version").await;
    let ca =
        |config: &Value| config["clusters"][0]["cluster"]["certificate-authority-data"].clone();
    assert_eq!(ca(loaded) == ca(&yaml(&nsmux.kubeconfig())), gets_in);
    gets_in
}

#[tokio::test]
async fn a_folder_of_another_cluster_shuts_old_clients_out_and_gives_410s() {
    let young = Cluster::start(Options {
        heartbeat: true,
        ..Options::default()
    });
    let (young, old) = tokio::join!(young, Cluster::shared());
    // So the resourceVersion lies first in the next cluster's past, and then in its future.
    for _ in old.revision().await..young.revision().await + 500 {
        old.nudge().await;
    }
    let kubeconfig = young.admin_kubeconfig();
    let nsmux = Nsmux::builder(&kubeconfig).namespaces(&["default"]);
    let mut nsmux = nsmux.args(["--tls"]).start().await;

    for next in [&old, &young] {
        let loaded = yaml(&nsmux.kubeconfig());
        let before = rv(&nsmux.client().list(&CONFIGMAPS.all()).await);
        nsmux.kill().await;
        fs::copy(next.admin_kubeconfig(), &kubeconfig).unwrap();
        nsmux.restart().await;
        nsmux.logged("last used for another cluster").await;
        assert!(!gets_in(&nsmux, &loaded).await);
        let path = format!("{}?watch=1&resourceVersion={before}", CONFIGMAPS.all());
        let event = nsmux.client().watch(&path).await.next().await;
        assert_eq!(event.error_code(), Some(410), "from {before}");
    }
}

#[tokio::test]
async fn a_folder_of_another_user_shuts_old_clients_out_and_a_new_login_does_not() {
    let tenant = Tenant::new().await;
    let (kubeconfig, other) = (tenant.account.kubeconfig(), tenant.cluster.account().await);
    let mut nsmux = tenant
        .nsmux_on(kubeconfig.clone())
        .args(["--tls"])
        .start()
        .await;
    let loaded = yaml(&nsmux.kubeconfig());
    for (token, is_same_user) in [
        (tenant.account.new_token().await, true),
        (other.token, false),
    ] {
        nsmux.kill().await;
        fs::copy(tenant.kubeconfig_as(json!({"token": token})), &kubeconfig).unwrap();
        nsmux.restart().await;
        assert_eq!(gets_in(&nsmux, &loaded).await, is_same_user);
    }
}

#[tokio::test]
async fn without_tls_the_same_address_is_refused_to_another_user() {
    let tenant = Tenant::new().await;
    let mut first = tenant.nsmux().start().await;
    first.kill().await;
    let other = tenant.cluster.account().await;
    let second = || {
        tenant
            .nsmux_on(other.kubeconfig())
            .state_dir(first.state_dir())
    };
    let refused = second()
        .args(["--listen", &first.address().to_string()])
        .fail()
        .await;
    assert!(
        refused.stderr.contains("its old clients would get in"),
        "{refused:?}"
    );
    assert_eq!(whoami(&second().start().await.client()).await, other.user());
}

/// Turns a folder into one as version 0.1.0 left it.
fn as_released(folder: &Path) {
    let record = folder.join("private/cluster.json");
    let mut released: Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
    released
        .as_object_mut()
        .unwrap()
        .remove("identity")
        .unwrap();
    fs::write(record, released.to_string()).unwrap();
    for name in ["unedited-kubeconfig", "status-token"] {
        fs::remove_file(folder.join("private").join(name)).unwrap();
    }
    fs::set_permissions(folder.join("kubeconfig"), fs::Permissions::from_mode(0o644)).unwrap();
}

#[tokio::test]
async fn a_released_folder_keeps_its_token_and_ca_unless_the_context_is_another() {
    let tenant = Tenant::new().await;
    let kubeconfig = named_kubeconfig(&tenant.account, "staging");
    let mut nsmux = tenant
        .nsmux_on(kubeconfig.clone())
        .args(["--tls"])
        .start()
        .await;
    let loaded = yaml(&nsmux.kubeconfig());
    // Format 1 began without the record of its cluster.
    for has_record in [true, false] {
        nsmux.kill().await;
        as_released(nsmux.state_dir());
        if !has_record {
            fs::remove_file(nsmux.state_dir().join("private/cluster.json")).unwrap();
        }
        nsmux.restart().await;
        assert_eq!(yaml(&nsmux.kubeconfig()), loaded);
        assert_eq!(mode(nsmux.kubeconfig()), 0o600);
        assert!(gets_in(&nsmux, &loaded).await);
    }
    assert!(!nsmux.logs().contains("last used for"), "{}", nsmux.logs());

    nsmux.kill().await;
    as_released(nsmux.state_dir());
    fs::copy(named_kubeconfig(&tenant.account, "admin"), &kubeconfig).unwrap();
    nsmux.restart().await;
    assert!(!gets_in(&nsmux, &loaded).await);
}

#[tokio::test]
async fn a_namespace_that_is_set_in_the_kubeconfig_of_serve_lasts() {
    let tenant = Tenant::new().await;
    let sets = |more: &str| format!("sets:\n  default: {{namespaces: [a]}}\n{more}");
    let config = file("nsmux.yaml", sets(""));
    let nsmux = Nsmux::builder(tenant.account.kubeconfig()).env("NSMUX_CONFIG", &config);
    let mut nsmux = nsmux.args(["--tls"]).start().await;
    let path = nsmux.kubeconfig();
    let ask = async |line: &str| run(&mut kubectl(&path, line.split(' '))).await.ok();
    ask("config set-context --current --namespace=payments").await;

    replace(&config, sets("  blue: {namespaces: [b]}"));
    until("the new context", async || {
        fs::read_to_string(&path).unwrap().contains("blue")
    })
    .await;
    nsmux.restart().await;
    assert_eq!(
        ask("config view --minify -o=jsonpath={..namespace}").await,
        "payments"
    );
    assert!(!nsmux.logs().contains("anew"), "{}", nsmux.logs());
}
