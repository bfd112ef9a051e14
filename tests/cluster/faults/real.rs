//! Every fault in turn, under load. tests/soak is the long form of this.

use super::ordeal::{Blow, Ordeal, Setting, Tally};

async fn strike_unnoticed(ordeal: &mut Ordeal, setting: Setting) {
    for &blow in setting.hidden_blows() {
        println!("{blow:?}");
        ordeal.strike(blow).await;
        ordeal.recover().await;
        let tally = ordeal.tally();
        let noticed = (tally.expired, tally.steady_streams - 1);
        assert_eq!(noticed, (0, 0), "410s and closed watches after {blow:?}");
    }
}

async fn strike_and_judge(mut ordeal: Ordeal, blows: &[Blow]) -> Tally {
    for &blow in blows {
        println!("{blow:?}");
        ordeal.strike(blow).await;
        ordeal.recover().await;
    }
    let tally = ordeal.judge().await;
    println!("{tally}");
    tally
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_lose_nothing_through_every_fault() {
    // Several threads allow more races than the default of one.
    let mut ordeal = Ordeal::start(Setting::Plain, 60, &["--threads=3"]).await;
    strike_unnoticed(&mut ordeal, Setting::Plain).await;
    let tally = strike_and_judge(
        ordeal,
        &[Blow::KillNsmux, Blow::RestartApiServer, Blow::KillNsmux],
    )
    .await;
    assert!(tally.late > 0 && tally.expired > 0, "too mild: {tally}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_lose_nothing_between_two_api_servers() {
    let mut ordeal = Ordeal::start(Setting::Replicated, 30, &["--watch-renewal=2s"]).await;
    // The second round meets the other server.
    for _ in 0..2 {
        strike_unnoticed(&mut ordeal, Setting::Replicated).await;
    }
    let tally = strike_and_judge(ordeal, &[Blow::KillNsmux, Blow::LagWatchCache]).await;
    assert!(tally.expired > 0, "too mild: {tally}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_of_events_lose_nothing_through_compaction() {
    let mut ordeal = Ordeal::start(Setting::Events, 30, &["--watch-renewal=6s"]).await;
    while ordeal.proofs_by_list() < 2 {
        strike_unnoticed(&mut ordeal, Setting::Events).await;
    }
    let tally = strike_and_judge(ordeal, &[Blow::KillNsmux]).await;
    assert!(tally.late > 0 && tally.expired > 0, "too mild: {tally}");
}
