//! nsmux's own reads, on an account with two seats in Priority and Fairness.

use futures::future::join_all;
use serde_json::json;

use crate::merging::scene::*;
use crate::support::hop::Fault;
use crate::support::*;

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
const STEMS: [&str; 16] = [
    "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p",
];

/// Whatever finds no seat gets a 429 at once.
async fn give_two_seats(cluster: &Cluster, account: &Account) {
    let admin = cluster.admin();
    // One share in 246 of 400 seats, rounded up.
    let limited = json!({
        "nominalConcurrencyShares": 1,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    });
    let level =
        json!({"metadata": {"name": "two"}, "spec": {"type": "Limited", "limited": limited}});
    let levels = format!("{FLOW_CONTROL}/prioritylevelconfigurations");
    let level = admin.post(&levels, &level).await.ok();
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": account.user()}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "two"}, "matchingPrecedence": 500, "rules": [rule]});
    let schema = json!({"metadata": {"name": "two"}, "spec": spec});
    admin
        .post(&format!("{FLOW_CONTROL}/flowschemas"), &schema)
        .await
        .ok();

    until("the priority level to apply", async || {
        let reply = account.client().get(&CONFIGMAPS.within("default")).await;
        reply.header("x-kubernetes-pf-prioritylevel-uid") == level["metadata"]["uid"].as_str()
    })
    .await;
    let seats = r#"apiserver_flowcontrol_nominal_limit_seats{priority_level="two"} 2"#;
    assert!(
        admin
            .get("/metrics")
            .await
            .text()
            .lines()
            .any(|line| line == seats)
    );
}

#[tokio::test]
async fn informers_that_start_together_all_sync_and_no_forwarded_write_is_refused() {
    const INFORMERS: usize = 40;
    let options = Options {
        api_server_args: vec![
            "--max-requests-inflight=300".into(),
            "--max-mutating-requests-inflight=100".into(),
        ],
        ..Options::default()
    };
    let cluster = Cluster::start(options).await;
    let (account, set) = cluster.tenant(STEMS, &[SECRETS, CONFIGMAPS]).await;
    give_two_seats(&cluster, &account).await;
    let nsmux = Nsmux::serve(&account, &set).await;
    let client = nsmux.client();
    client.create(CONFIGMAPS, &set[0], named("lease")).await;

    // No feed can serve another's selector on this field. Nobody tries again after an error.
    let informer = async |index| {
        let path = format!("{}?fieldSelector=type=t{index}", SECRETS.all());
        let from = rv(&client.list(&path).await);
        client
            .watch(&format!("{path}&watch=1&resourceVersion={from}"))
            .await
    };
    let renewals = async {
        loop {
            let renewal = json!({"data": {"holder": unique("x")}});
            client.patch(CONFIGMAPS, &set[0], "lease", renewal).await;
            // The pace of the writes, which would otherwise fill both seats by themselves.
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let watches = tokio::select! {
        watches = join_all((0..INFORMERS).map(informer)) => watches,
        () = renewals => unreachable!(),
    };
    let metric = async |name| nsmux.metric(name, &[]).await as usize;
    assert_eq!(
        metric("nsmux_upstream_watches").await,
        watches.len() * set.len()
    );
    let throttled = metric("nsmux_upstream_errors_total").await;
    assert!(throttled < INFORMERS * set.len() / 4, "{throttled}");
}

#[tokio::test]
async fn a_forwarded_request_neither_waits_for_the_fan_out_nor_is_refused_for_it() {
    let scene = Scene::start(&["--max-upstream-requests=1"]).await;
    let hold = scene.hop.on(scene.lists(), Fault::HoldReply);
    let lists = ["labelSelector=x", "labelSelector=y"].map(|query| scene.list(query));
    tokio::join!(join_all(lists), async {
        scene.hop.until_seen(&scene.lists(), 1).await;
        scene.client.create(CONFIGMAPS, &scene.a, named("x")).await;
        drop(hold);
    });
    assert_eq!(scene.metric("nsmux_limits_hit_total").await, 0);
}
