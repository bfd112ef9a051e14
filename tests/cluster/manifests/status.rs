use serde_json::Value;

use super::{assert_fails_saying, cells, nsmux};
use crate::support::*;

#[tokio::test]
async fn status_shows_sets_feeds_and_a_refused_namespace_with_its_reason() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS]).await;
    let private =
        serde_json::json!({"metadata": {"name": "x"}, "data": {"key": "private-content"}});
    cluster.admin().create(CONFIGMAPS, &a, private).await;
    let builder = Nsmux::builder(account.kubeconfig()).namespaces(&[&a, &b]);
    let proxy = builder
        .args(["--watch-renewal=1s", "--forbidden-grace=10m"])
        .start()
        .await;
    let status = format!("status --admin-url http://{}", proxy.admin_address());
    let mut watch = proxy
        .client()
        .watch(&format!("{}?watch=1", CONFIGMAPS.all()))
        .await;
    watch.next_change().await;

    let json = nsmux(&format!("{status} -o json"), "").await.ok();
    let feed = &serde_json::from_str::<Value>(&json).unwrap()["feeds"][0];
    assert_eq!(
        (&feed["objects"], &feed["watchers"]),
        (&1.into(), &1.into())
    );
    let rows = cells(&nsmux(&status, "").await.ok());
    assert!(
        rows[1].starts_with("default yes") && rows[1].contains(&b),
        "{rows:?}"
    );
    assert_eq!(
        rows[4],
        format!("default configmaps json 2 1 {} B 1", feed["bytes"])
    );

    account.revoke(&b).await;
    let refused = format!("default configmaps {b} refused");
    let row = eventually("status to show the refusal", async || {
        let rows = cells(&nsmux(&status, "").await.ok());
        rows.into_iter().find(|row| row.starts_with(&refused))
    })
    .await;
    assert!(row.contains("cannot watch"), "{row}");

    let said = [json, proxy.metrics().await, proxy.logs()].concat();
    assert!(!said.contains("private-content") && !said.contains(&account.token));
}

#[tokio::test]
async fn status_says_when_nothing_listens() {
    let port = Port::reserve();
    let output = nsmux(&format!("status --admin-url {}", port.address()), "").await;
    assert_fails_saying(&output, "is nsmux running");
}

#[tokio::test]
async fn bash_completes_subcommands_and_flags() {
    let script = nsmux("completions bash", "").await.ok();
    let complete = r#"
        complete_last() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _nsmux nsmux "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        complete_last nsmux inj
        complete_last nsmux serve --admin-l
    "#;
    let bash =
        Process::spawn_with_input(&mut std::process::Command::new("bash"), script + complete);
    assert_eq!(bash.output().await.ok(), "inject\n--admin-listen\n");
}
