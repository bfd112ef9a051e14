//! Every fault in turn, under load. tests/soak is the long form of this.

use super::ordeal::{Blow, HIDDEN_BLOWS, Ordeal};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_lose_nothing_through_every_fault() {
    // Several threads allow more races than the default of one.
    let mut ordeal = Ordeal::start(60, &["--threads=3"]).await;
    for blow in HIDDEN_BLOWS {
        println!("{blow:?}");
        ordeal.strike(blow).await;
        ordeal.recover().await;
        let tally = ordeal.tally();
        let noticed = (tally.expired, tally.steady_streams - 1);
        assert_eq!(noticed, (0, 0), "410s and closed watches after {blow:?}");
    }
    for blow in [Blow::KillNsmux, Blow::RestartApiServer, Blow::KillNsmux] {
        println!("{blow:?}");
        ordeal.strike(blow).await;
        ordeal.recover().await;
    }
    let tally = ordeal.judge().await;
    println!("{tally}");
    assert!(tally.late > 0 && tally.expired > 0, "too mild: {tally}");
}
