//! nsmux's own reads, on an account with two seats in Priority and Fairness.

use futures::future::join_all;
use serde_json::json;

use crate::merging::scene::*;
use crate::support::hop::Fault;
use crate::support::*;

const STEMS: [&str; 16] = [
    "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p",
];

#[tokio::test]
async fn informers_that_start_together_all_sync_and_no_forwarded_write_is_refused() {
    const INFORMERS: usize = 40;
    let cluster = Cluster::private().await;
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
    // Enough for nsmux's discovery and access reviews, which count too and may be under way.
    const ROOM: usize = 8;
    let scene = &Scene::start(&[&format!("--max-upstream-requests={ROOM}")]).await;
    let hold = scene.hop.on(scene.lists(), Fault::HoldReply);
    let lists = (0..=ROOM).map(async |n| scene.list(&format!("labelSelector=x{n}")).await);
    tokio::join!(join_all(lists), async {
        scene.hop.until_seen(&scene.lists(), ROOM).await;
        scene.client.create(CONFIGMAPS, &scene.a, named("x")).await;
        drop(hold);
    });
    assert_eq!(scene.metric("nsmux_limits_hit_total").await, 0);
}

#[tokio::test]
async fn a_kind_that_answers_429_slows_no_other_and_its_wait_is_told() {
    let scene = Scene::start(&[]).await;
    scene
        .account
        .grant(&[&scene.a, &scene.b], &[SECRETS], READ)
        .await;
    // As while the kind's conversion webhook is down.
    let not_ready = scene.hop.on(scene.reads(), Fault::AnswerLater(429, 1));
    tokio::join!(scene.list(""), async {
        let trouble = scene.until_trouble("waiting").await;
        assert!(
            trouble["remedy"].to_string().contains("conversion webhook"),
            "{trouble}"
        );
        scene.client.list(&SECRETS.all()).await;
        assert!(scene.metric("nsmux_upstream_read_budget").await >= 8);
        drop(not_ready);
    });
    assert_eq!(scene.nsmux.logs().matches("conversion webhook").count(), 1);
    assert_eq!(scene.troubles().await, Vec::<serde_json::Value>::new());
}
