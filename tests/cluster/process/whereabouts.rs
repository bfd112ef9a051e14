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

#[tokio::test]
async fn a_folder_of_another_cluster_gives_a_warning_and_410s_and_one_without_a_record_opens() {
    const WARNING: &str = "last used for another cluster";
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
    let written = yaml(&nsmux.kubeconfig());

    // As an earlier release left it.
    fs::remove_file(nsmux.state_dir().join("private/cluster.json")).unwrap();
    nsmux.restart().await;
    nsmux.restart().await;
    assert_eq!(yaml(&nsmux.kubeconfig()), written);
    assert!(!nsmux.logs().contains(WARNING), "{}", nsmux.logs());

    for next in [&old, &young] {
        let before = rv(&nsmux.client().list(&CONFIGMAPS.all()).await);
        nsmux.kill().await;
        fs::copy(next.admin_kubeconfig(), &kubeconfig).unwrap();
        nsmux.restart().await;
        nsmux.logged(WARNING).await;
        let path = format!("{}?watch=1&resourceVersion={before}", CONFIGMAPS.all());
        let event = nsmux.client().watch(&path).await.next().await;
        assert_eq!(event.error_code(), Some(410), "from {before}");
    }
}
