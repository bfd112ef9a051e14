//! The Java Operator SDK on fabric8, watching all namespaces. The program is in `java/`.

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::{
    programs::{installed, is_refused, with_kubeconfig},
    stage::Stage,
    support::*,
    widgets::{self, WIDGETS, while_b_churns, widget},
};

const WIDGET_STATUS: Kind = Kind {
    plural: "widgets/status",
    ..WIDGETS
};
const RACED: usize = 100;

fn operator(kubeconfig: &Path) -> Command {
    let folder = installed("java");
    let mut command = with_kubeconfig("java", kubeconfig);
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    command.arg("-Dorg.slf4j.simpleLogger.log.io.fabric8.kubernetes.client.dsl.internal.WatcherWebSocketListener=debug");
    command
        .arg("-cp")
        .arg(format!("{0}:{0}/*", folder.display()))
        .arg("WidgetOperator");
    command
}

/// Waits until every Widget of a namespace reports `message`, and gives the ConfigMaps that they own.
async fn settled(stage: &Stage, namespace: &str, message: &str) -> Vec<Value> {
    let admin = stage.cluster.admin();
    until(
        &format!("the Widgets in {namespace} to report {message}"),
        async || {
            let widgets = admin.list(&WIDGETS.within(namespace)).await;
            items(&widgets)
                .iter()
                .all(|widget| widget["status"]["message"] == message)
        },
    )
    .await;
    let config_maps = admin.list(&CONFIGMAPS.within(namespace)).await;
    let owned = |object: &&Value| object["metadata"]["ownerReferences"].is_array();
    items(&config_maps).iter().filter(owned).cloned().collect()
}

#[tokio::test]
async fn reconciles_over_websockets_with_no_duplicate_child_while_another_namespace_churns() {
    widgets::install().await;
    let stage = Stage::new(&[WIDGETS, WIDGET_STATUS, CONFIGMAPS]).await;
    let admin = stage.cluster.admin();
    for namespace in stage.everywhere() {
        admin.create(WIDGETS, namespace, widget("w", "hello")).await;
    }
    is_refused(&mut operator(&stage.account.kubeconfig())).await;

    let nsmux = stage.nsmux(&["--write-wait=30s"]).await;
    let operator = Process::spawn(&mut operator(&nsmux.kubeconfig()));
    for namespace in stage.set() {
        assert_eq!(settled(&stage, namespace, "hello").await.len(), 1);
        admin
            .patch(WIDGETS, namespace, "w", widget("w", "again"))
            .await;
        assert_eq!(
            settled(&stage, namespace, "again").await[0]["data"]["message"],
            "again"
        );
    }

    let children = while_b_churns(&stage, async {
        for index in 0..RACED {
            admin
                .create(
                    WIDGETS,
                    &stage.a,
                    widget(&format!("raced-{index}"), "again"),
                )
                .await;
        }
        settled(&stage, &stage.a, "again").await
    })
    .await;
    assert_eq!(children.len(), 1 + RACED);

    // fabric8 would fall back to plain HTTP without a word.
    let log = operator.logs();
    assert!(
        log.matches("WebSocket successfully opened").count() >= 2,
        "{log}"
    );
    assert!(items(&admin.list(&CONFIGMAPS.within(&stage.outside)).await).is_empty());
}
