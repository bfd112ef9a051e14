//! Provokes the errors that docs/troubleshooting.md quotes, so that a search for one finds it there.

use serde_json::json;

use super::*;

/// What a proxy with these flags says to a GET.
async fn answer(account: &Account, flags: &str, path: &str) -> String {
    let nsmux = Nsmux::builder(account.kubeconfig()).args(flags.split(' '));
    nsmux.start().await.client().get(path).await.message()
}

async fn refusals(cluster: &Cluster) -> Vec<String> {
    let (account, [a, c]) = cluster.tenant(["a", "c"], &[PODS, SECRETS]).await;
    cluster.admin().create(PODS, &a, pod("web")).await;
    let mut said = vec![account.client().get(&PODS.all()).await.message()];
    for (flags, path) in [
        (format!("--namespaces={a},b"), PODS.all()),
        ("--namespaces=b --on-forbidden=skip".into(), PODS.all()),
        ("--order=arrival".into(), PODS.all()),
        (format!("--namespaces={a}"), "/api/v1/nodes".into()),
        (format!("--namespaces={a} --confine"), PODS.within("b")),
        (format!("--namespaces={a} --max-cache-bytes=1"), PODS.all()),
        (
            format!("--namespaces={a},{c} --max-upstream-watches=1"),
            PODS.all() + "?watch=1",
        ),
    ] {
        said.push(answer(&account, &flags, &path).await);
    }

    let nsmux = Nsmux::builder(account.kubeconfig()).namespaces(&[&a]);
    let nsmux = nsmux.args(["--tls", "--max-feeds=1"]).start().await;
    let client = nsmux.client();
    let watch = format!("{}?watch=1", PODS.all());
    let _open = client.watch(&watch).await;
    said.push(
        client
            .get(&format!("{watch}&resourceVersion=1"))
            .await
            .text(),
    );
    said.push(
        client
            .get(&format!("{}?watch=1", SECRETS.all()))
            .await
            .message(),
    );
    for client in [
        client.anonymous(),
        client.with_header("Host", "elsewhere.example"),
        client
            .anonymous()
            .with_header("Origin", "https://elsewhere.example"),
    ] {
        said.push(client.get(&PODS.all()).await.message());
    }
    let mut second = Nsmux::command();
    second.args([
        "serve",
        "--listen",
        &nsmux.address().to_string(),
        "--kubeconfig",
    ]);
    said.push(
        run(second.arg(account.kubeconfig()))
            .await
            .stderr
            .replace(&nsmux.address().to_string(), "127.0.0.1:8001"),
    );

    let expired = cluster.kubeconfig(cluster.url(), json!({"token": "expired"}), &a);
    let mut get = Nsmux::command();
    get.args(["run", "--namespaces", &a, "--kubeconfig"])
        .arg(expired)
        .arg("--");
    said.push(
        run(get
            .arg(&cluster.assets().kubectl)
            .args(["get", "--raw", &PODS.all()]))
        .await
        .stderr,
    );
    said
}

async fn after_a_leave(cluster: &Cluster) -> String {
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS]).await;
    let file = scratch().join("namespaces");
    fs::write(&file, format!("{a},{b}")).unwrap();
    let nsmux = Nsmux::builder(account.kubeconfig()).args(["--namespaces-file"]);
    let nsmux = nsmux.args([&file]).start().await;
    fs::write(&file, a).unwrap();
    eventually("the leave", async || {
        let message = nsmux
            .client()
            .post(&CONFIGMAPS.within(&b), &named("x"))
            .await
            .text();
        message
            .contains("read-only")
            .then(|| message.replace('\\', ""))
    })
    .await
}

async fn after_a_logout(cluster: &Cluster) -> String {
    let (account, [a]) = cluster.tenant(["a"], &[PODS]).await;
    let nsmux = Nsmux::serve(&account, &[a]).await;
    nsmux.client().list(&PODS.all()).await;
    cluster
        .admin()
        .delete(SERVICE_ACCOUNTS, &account.namespace, &account.name)
        .await;
    eventually("the API server to forget the token", async || {
        let reply = nsmux.client().get(&PODS.all()).await;
        (reply.status == 502).then(|| reply.message())
    })
    .await
}

async fn while_installing(cluster: &Cluster) -> Vec<String> {
    let vendor = include_str!("../../../deploy/plain/cluster-wide.yaml");
    let inject = async |flags: &str, input: &str| {
        let mut inject = Nsmux::command();
        inject
            .args(["inject", "--image=IMAGE"])
            .args(flags.split(' '));
        Process::spawn_with_input(&mut inject, input).output().await
    };
    let homeless = include_str!("../manifests/webhook-operator.yaml");
    let injected = inject("--namespaces=a", vendor).await.ok();
    let mut said = Vec::new();
    for input in [homeless, &injected, ""] {
        said.push(inject("--namespaces=b", input).await.stderr);
    }
    let split = "--namespace=ops --namespaces=b --part=all";
    said.push(inject(split, homeless).await.stderr);
    let (account, [a]) = cluster.tenant(["a"], &[ROLES]).await;
    let role = json!({"metadata": {"name": "more"}, "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    account.grant(&[&a], &[ROLES], ALL).await;
    said.push(
        account
            .client()
            .post(&ROLES.within(&a), &role)
            .await
            .message(),
    );
    said
}

#[tokio::test]
async fn troubleshooting_quotes_the_real_messages() {
    let cluster = Cluster::shared().await;
    let (refusals, leave, logout, installing) = tokio::join!(
        refusals(&cluster),
        after_a_leave(&cluster),
        after_a_logout(&cluster),
        while_installing(&cluster)
    );
    // These two take a stalled reader and a quota, which other tests stage.
    let elsewhere = [
        include_str!("../../../src/merge/rules.rs"),
        include_str!("../manifests/installs.rs"),
    ];
    let said = [
        refusals.join("\n"),
        leave,
        logout,
        installing.join("\n"),
        elsewhere.concat(),
    ]
    .concat();

    let page = include_str!("../../../docs/troubleshooting.md");
    let headings = page.lines().filter(|line| line.starts_with("### "));
    let messages = Vec::from_iter(headings.flat_map(code_spans));
    let unheard = Vec::from_iter(
        messages
            .iter()
            .filter(|message| !said.contains(&message.replace(" N ", " 1 "))),
    );
    assert!(
        messages.len() > 15 && unheard.is_empty(),
        "{unheard:#?} in {refusals:#?} {installing:#?}"
    );
}
