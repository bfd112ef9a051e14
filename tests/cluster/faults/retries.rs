//! nsmux backs off. A slow machine only lengthens the pauses, so these tests bound them from below.

use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::merging::scene::*;
use crate::support::hop::{Cut, Fault, Hangup, Hop, Requests};
use crate::support::*;

/// With pauses that double from 50 ms at the least, this many tries take over three seconds.
const TRIES: usize = 7;
const AT_LEAST: Duration = Duration::from_secs(3);

#[tokio::test]
async fn no_error_causes_a_hot_loop() {
    let faults = [
        ("400", Fault::Answer(400)),
        ("403", Fault::Answer(403)),
        ("429", Fault::Answer(429)),
        ("500", Fault::Answer(500)),
        ("503", Fault::AnswerLater(503, 0)),
        ("clean-end", Fault::Cut(Cut::End)),
        ("in-stream-429", Fault::Cut(Cut::Error(429))),
        ("in-stream-500", Fault::Cut(Cut::Error(500))),
        // The upstream layer tries these once more at once, so they come in pairs.
        ("401", Fault::Answer(401)),
        ("reset", Fault::Reset),
    ];
    let scene = Scene::start(&[]).await;
    // Each fault hits a feed of its own.
    let one = async |(case, fault): (&'static str, Fault)| {
        let mut watch = scene.watch(&format!("own={case}")).await;
        let watches = scene.watches().within(&scene.b).that(case, move |seen| {
            seen.parameter("own").as_deref() == Some(case)
        });
        scene.hop.until_open(&watches, 1).await;
        let rule = scene.hop.on(watches.clone(), fault);
        scene.hop.cut(&watches, Cut::Reset);

        let each = if matches!(case, "401" | "reset") {
            2
        } else {
            1
        };
        let tries = scene.hop.until_seen(&watches, 1 + each * (TRIES - 1)).await;
        let took = tries[each * (TRIES - 1)].at - tries[0].at;
        assert!(took >= AT_LEAST / 2, "{case}: {tries:?} in {took:?}");
        drop(rule);
        expect_no_change(&mut watch).await;
        watch
    };
    let watches = join_all(faults.map(one)).await;

    scene.create(&scene.b, "x").await;
    for mut watch in watches {
        expect(&mut watch, &["ADDED x"]).await;
    }
}

#[tokio::test]
async fn connections_that_fail_are_not_redialled_in_a_hot_loop() {
    let cluster = Cluster::shared().await;
    let (http2, http1) = (Hop::start(&cluster), Hop::start_http1(&cluster));
    let redials = async |hop| {
        let scene = Scene::through(hop, cluster.clone(), CONFIGMAPS, &[]).await;
        let mut watch = scene.follow().await;
        scene.hop.forget();
        scene.hop.drop_new_connections(true);
        let began = Instant::now();
        scene.hop.hang_up(Hangup::Reset);
        tokio::time::sleep(AT_LEAST).await;
        let dials = scene.hop.connections();
        let early = dials.iter().filter(|at| **at < began + AT_LEAST).count();
        // Two namespaces, and one more for whatever else nsmux asks.
        assert!(early <= 3 * TRIES, "{early} connections");

        scene.hop.drop_new_connections(false);
        scene.assert_live(&mut watch).await;
    };
    tokio::join!(redials(http2.await), redials(http1.await));
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let of_b = scene.watches().within(&scene.b);
    scene.hop.forget();
    let rule = scene.hop.on(of_b.clone(), Fault::AnswerLater(429, 2));
    scene.hop.cut(&of_b, Cut::Reset);

    let tries = scene.hop.until_seen(&of_b, 2).await;
    let pause = tries[1].at - tries[0].at;
    assert!(pause >= Duration::from_secs(2), "{pause:?}");
    drop(rule);
    scene.assert_live(&mut watch).await;
}

#[tokio::test]
async fn a_429_on_one_namespace_is_sat_out_and_repeats_no_other_request() {
    const REFUSALS: usize = 4;
    for verb in [Requests::lists, Requests::watches] {
        let scene = Scene::start(&[]).await;
        scene.create(&scene.b, "x").await;
        let of_b = verb(CONFIGMAPS).within(&scene.b);
        let rule = scene.hop.on(of_b.clone(), Fault::AnswerLater(429, 1));
        let (mut watch, ()) = tokio::join!(scene.watch(""), async {
            scene.hop.until_seen(&of_b, REFUSALS).await;
            drop(rule);
        });
        expect(&mut watch, &["ADDED x"]).await;
        let tries = scene.hop.seen(&of_b);
        assert!(tries[1].at - tries[0].at >= Duration::from_secs(1));
        let of_a = scene.hop.seen(&scene.reads().within(&scene.a));
        assert_eq!(of_a.len(), 2, "one list and one watch: {of_a:?}");
    }
}

#[tokio::test]
async fn strict_order_does_not_hammer_a_namespace_that_fails() {
    let scene = Scene::start(&["--order=strict"]).await;
    let mut watch = scene.follow().await;
    let of_b = scene.watches().within(&scene.b);
    let stall = scene.stall(&scene.b);
    scene.hop.forget();
    let rule = scene.hop.on(of_b.clone(), Fault::Cut(Cut::End));
    scene.create(&scene.a, "x").await;

    let tries = scene.hop.until_seen(&of_b, 3).await;
    let took = tries[2].at - tries[0].at;
    assert!(took >= Duration::from_millis(500), "{tries:?} in {took:?}");
    drop((rule, stall));
    expect(&mut watch, &["ADDED x"]).await;
}
