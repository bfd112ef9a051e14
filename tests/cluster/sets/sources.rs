//! Where the default set comes from.

use super::*;
use crate::support::hop::{Hop, Requests};

#[tokio::test]
async fn the_first_source_wins_and_the_log_names_it() {
    let (cluster, account, [flag, variable, file, watched]) =
        seeded(["flag", "variable", "file", "watched"]).await;
    let own = &account.namespace;
    account.grant(&[own], &[CONFIGMAPS], READ).await;
    cluster.admin().create(CONFIGMAPS, own, named("x")).await;
    let names = File::new("names", &flag);
    let config = File::new(
        "c.yaml",
        format!("sets:\n  default:\n    namespaces: [{file}]\n"),
    );
    let variables = [
        ("NSMUX_NAMESPACES", variable.as_str()),
        ("NSMUX_CONFIG", config.path()),
        ("WATCH_NAMESPACE", &watched),
    ];

    // A flag beats every variable, not only its own.
    let by_flag = ["--namespaces-file", names.path()];
    for (args, variables, origin, winner) in [
        (
            &by_flag[..],
            &variables[..],
            format!("--namespaces-file ({})", names.path()),
            &flag,
        ),
        (&[], &variables[..], "NSMUX_NAMESPACES".into(), &variable),
        (&[], &variables[1..], format!("{}:3", config.path()), &file),
        (&[], &variables[2..], "WATCH_NAMESPACE".into(), &watched),
    ] {
        let builder = Nsmux::builder(account.kubeconfig()).args(args);
        let builder = variables
            .iter()
            .fold(builder, |builder, (name, value)| builder.env(name, value));
        let nsmux = builder.start().await;
        assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([winner]));
        nsmux
            .logged(&format!("set default comes from {origin}: {winner}"))
            .await;
    }
    // Outside a pod, the context's namespace is no choice of a set.
    let nsmux = Nsmux::builder(account.kubeconfig()).start().await;
    assert_eq!(nsmux.client().get(&CONFIGMAPS.all()).await.status, 403);
}

#[tokio::test]
async fn an_empty_watch_namespace_means_all_with_a_warning() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant_cluster(&[CONFIGMAPS], READ).await;
    let nsmux = Nsmux::builder(account.kubeconfig())
        .env("WATCH_NAMESPACE", "")
        .start()
        .await;
    nsmux.logged("WATCH_NAMESPACE is set but empty").await;
    let all = listed(&nsmux.client(), CONFIGMAPS).await;
    assert!(
        seeds([&a, &b]).iter().all(|key| all.contains(key)),
        "{all:?}"
    );
}

#[tokio::test]
async fn an_empty_variable_or_file_ends_the_start() {
    let account = Cluster::shared().await.account().await;
    let file = File::new("names", "# nobody yet\n");
    for (name, value) in [
        ("NSMUX_NAMESPACES", ""),
        ("NSMUX_NAMESPACES_FILE", file.path()),
    ] {
        let builder = Nsmux::builder(account.kubeconfig()).env("WATCH_NAMESPACE", "");
        let output = builder.env(name, value).fail().await;
        assert!(
            output.stderr.contains("the list of namespaces is empty"),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn the_start_reports_the_mistakes_of_every_file_and_flag_at_once() {
    let account = Cluster::shared().await.account().await;
    let config = File::new(
        "c.yaml",
        "sets:\r\n  x:\r\n    namespacesFile: names\r\n    onForbiden: skip\r\n",
    );
    fs::write(config.0.with_file_name("names"), "a\nB\n").unwrap();
    let args = ["--config", config.path(), "--exclude-namespaces", "c_d"];
    let output = Nsmux::builder(account.kubeconfig()).args(args).fail().await;
    for expected in [
        "3 mistakes",
        "c.yaml:4: unknown key \"onForbiden\"; did you mean onForbidden?",
        "names:2: \"B\" is not a namespace name",
        "--exclude-namespaces: \"c_d\" is not a namespace name",
    ] {
        assert!(output.stderr.contains(expected), "{output:?}");
    }
}

#[tokio::test]
async fn all_namespaces_is_one_shared_upstream_watch_without_the_excluded() {
    let cluster = Cluster::shared().await;
    let kind = cluster.custom_kind().await;
    let [a, b] = cluster.namespaces(["a", "b"]).await;
    let account = cluster.account().await;
    account.grant_cluster(&[kind], READ).await;
    for namespace in [&a, &b] {
        cluster.admin().create(kind, namespace, named("x")).await;
    }
    let hop = Hop::start(&cluster).await;
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder
        .args(["--all-namespaces", "--exclude-namespaces", &b])
        .start()
        .await;

    let (keys_at_start, first) = list_and_watch(&nsmux.client(), kind).await;
    let (_, second) = list_and_watch(&nsmux.client(), kind).await;
    assert_eq!(keys_at_start, seeds([&a]));
    let [later] = cluster.namespaces(["later"]).await;
    cluster.admin().create(kind, &b, named("y")).await;
    cluster.admin().create(kind, &later, named("x")).await;
    for mut watch in [first, second] {
        expect(&mut watch, [format!("ADDED {later}/x")]).await;
    }

    let watches = hop.seen(&Requests::watches(kind));
    assert_eq!(
        watches
            .iter()
            .map(|seen| seen.namespace())
            .collect::<Vec<_>>(),
        [None]
    );
    hop.forget();
    let cached = nsmux
        .client()
        .list(&format!("{}?resourceVersion=0", kind.all()))
        .await;
    let mut expected = seeds([&a, &later]);
    expected.sort();
    assert_eq!(keys(&cached), expected);
    assert_eq!(hop.count(&Requests::lists(kind)), 0);
}

#[tokio::test]
async fn every_flag_and_its_default_is_in_the_reference() {
    let reference = concat!(
        include_str!("../../../docs/configuration.md"),
        include_str!("../../../docs/limits.md")
    );
    let mut unwrapped = Nsmux::command();
    unwrapped.env("COLUMNS", "1000");
    let help = run(unwrapped.args(["serve", "--help"])).await.ok();
    let entries: Vec<_> = help.split("\n      --").skip(1).collect();
    assert!(entries.len() > 30, "{help}");
    for entry in entries {
        let flag = entry.split([' ', '[', '\n']).next().unwrap();
        let variable = format!("[env: NSMUX_{}", flag.to_uppercase().replace('-', "_"));
        // The help leaves out a secret's value, and so the equals sign.
        let is_named = ["=", "]"]
            .iter()
            .any(|end| entry.contains(&format!("{variable}{end}")));
        assert!(is_named, "--{flag} has no {variable}]");
        let mentions = |line: &&str| {
            [' ', '`']
                .iter()
                .any(|end| line.contains(&format!("`--{flag}{end}")))
        };
        let lines: Vec<_> = reference.lines().filter(mentions).collect();
        assert!(!lines.is_empty(), "--{flag} is not in the reference");
        let default = entry
            .split("[default: ")
            .nth(1)
            .and_then(|rest| rest.split(']').next());
        // Some defaults are described in words.
        if let Some(default) = default.filter(|default| !default.contains(' ')) {
            let default = format!("`{default}`");
            assert!(
                lines.iter().any(|line| line.contains(&default)),
                "--{flag} defaults to {default}"
            );
        }
    }
}
