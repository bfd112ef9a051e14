use std::process::Command;

use nix::{sys::signal::kill, unistd::Pid};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn grants_compaction_and_restarts_are_in_effect_on_return() {
    let cluster = Cluster::start(Options {
        heartbeat: true,
        ..Options::default()
    })
    .await;
    let admin = cluster.admin();
    let widgets = cluster.custom_kind().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS, widgets]).await;
    let client = account.client();
    let made = client.create(CONFIGMAPS, &a, named("x")).await;
    assert_eq!(client.get(&widgets.within(&b)).await.status, 200);
    assert_eq!(client.get(&CONFIGMAPS.all()).await.status, 403);
    account.revoke(&b).await;
    assert_eq!(client.get(&CONFIGMAPS.within(&b)).await.status, 403);

    let get = &mut kubectl(account.kubeconfig(), ["get", "cm", "-n", &a, "-o", "name"]);
    assert_eq!(run(get).await.ok(), "configmap/x\n");

    let streaming = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let streamed = match admin
        .try_watch(&format!("{}?{streaming}", CONFIGMAPS.within(&a)))
        .await
    {
        Ok(mut watch) => watch.next().await.kind == "ADDED",
        Err(_) => false,
    };
    assert_eq!(streamed, cluster.has_streaming_lists());

    let revision = cluster.revision().await;
    until("a heartbeat", async || {
        cluster.revision().await > revision + 2
    })
    .await;

    // Nothing of this kind was written since those heartbeats.
    let quiet = format!("{}?watch=1&timeoutSeconds=5", SECRETS.within(&a));
    assert!(admin.watch(&quiet).await.rest().await.is_empty());

    assert!(cluster.compact().await > rv(&made));
    cluster.restart_api_server().await;
    let exact = format!("resourceVersion={}&resourceVersionMatch=Exact", rv(&made));
    assert_eq!(
        admin
            .get(&format!("{}?{exact}", CONFIGMAPS.all()))
            .await
            .status,
        410
    );
    assert_eq!(
        keys(&client.list(&CONFIGMAPS.within(&a)).await),
        [key(&made)]
    );

    cluster.delete_namespace(&a).await;
    cluster.create_namespace(&a, json!({})).await;
    assert!(items(&admin.list(&CONFIGMAPS.within(&a)).await).is_empty());
    cluster.uninstall(widgets).await;
}

#[tokio::test]
async fn the_run_stops_with_the_reason_when_the_shared_api_server_ends() {
    const PLAY_RUN: &str = "HARNESS_TEST_PLAYS_RUN";
    if std::env::var_os(PLAY_RUN).is_some() {
        let api_server = Cluster::shared().await.api_server_pid();
        kill(Pid::from_raw(api_server.cast_signed()), Signal::SIGKILL).unwrap();
        return tokio::time::sleep(PATIENCE).await;
    }

    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.arg("the_run_stops_with_the_reason");
    let output = run(tests.env(PLAY_RUN, "1")).await;
    assert_eq!(output.status.code(), Some(101), "{output:?}");
    let reason = "the shared kube-apiserver ended with signal: 9 (SIGKILL):\n";
    let [_, last_output] = output.stderr.split(reason).collect::<Vec<_>>()[..] else {
        panic!("the reason must stand there once: {output:?}");
    };
    assert!(last_output.contains(".go:"), "{last_output}");
}
