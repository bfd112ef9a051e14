//! Long moves: bringing a world to rest, and restoring its etcd from a backup.

use std::time::Duration;

use super::{
    checks::Verdict,
    client::Ask,
    cluster::Cluster,
    faults::Fault,
    record::{End, Point},
    world::{LARGE_OBJECT, Step, World},
};
use crate::merge::Gone;

/// Longer than any backoff, probe or proof of progress takes.
const ROUND: Duration = Duration::from_secs(7);

/// Ends all faults, leaves every client watching and caught up, tries a resume from each of
/// `points` too, and judges the record.
pub async fn come_to_rest(world: &mut World, points: Vec<Point>) -> Verdict {
    heal(world).await;
    world.server.state().habits.busy = true;
    let informers = world.clients.len();
    settle(world, informers).await?;
    for point in points {
        let client = world.add_client(world.record.exchanges[point.exchange].query, false);
        world.clients[client].point = Some(point);
    }
    settle(world, informers).await?;
    (0..world.clients.len()).for_each(|client| world.hang_up(client, End::AtRest));
    world.verdict()
}

/// Every watch that has seen anything beyond the backup must end, though no client lists.
pub async fn restore(world: &mut World, backup: Cluster) -> Verdict {
    heal(world).await;
    world.step(Step::Fault(Fault::Outage(true))).await;
    world.step(Step::Pass(ROUND)).await;
    let mut ahead = Vec::new();
    for client in 0..world.clients.len() {
        while world.read(client) {}
        match world.clients[client].point {
            Some(point) if world.clients[client].is_watching() => {
                let exchange = &world.record.exchanges[point.exchange];
                // A feed of no namespaces has no upstream watch that would notice.
                if world.set().0 != 0
                    && exchange
                        .changes()
                        .any(|(_, change)| change.rv > backup.revision)
                {
                    ahead.push((client, point.exchange));
                }
            }
            _ => world.hang_up(client, End::Cut),
        }
    }
    world.verdict()?;

    // A restore can be noticed only while the revision is lower than it was.
    let busy = std::mem::take(&mut world.server.state().habits.busy);
    world.server.change(|server| server.restore(backup));
    world.step(Step::Fault(Fault::Outage(false))).await;
    world.step(Step::Pass(ROUND * 2)).await;
    for (client, exchange) in ahead {
        while world.read(client) {}
        if !matches!(
            world.record.exchanges[exchange].end,
            Some((_, End::Closed | End::Gone(_)))
        ) {
            return Err(format!(
                "exchange {exchange} outlives a restore: {}",
                Gone::Restored
            ));
        }
    }
    world.step(Step::Ask(0, Ask::List)).await;
    world.step(Step::Pass(ROUND)).await;
    world.server.state().habits.busy = busy;
    world.begin_history();
    Ok(())
}

async fn heal(world: &mut World) {
    while !world.writes.is_empty() {
        world.step(Step::AdvanceWrite(0)).await;
    }
    world.heal();
}

/// Whether the client is refused at a limit, and rightly: nothing is left that could make room.
fn lacks_room(world: &World, client: usize) -> bool {
    let (refusal, report) = (&world.clients[client].refusal, world.nsmux.cache.report());
    let names = |flag| refusal.as_ref().is_some_and(|it| it.contains(flag));
    let (feeds, bytes) = (&report.feeds, &report.limits[0]);
    let has_no_feed = names("--max-feeds") && Some(feeds.len()) == world.setup.feeds;
    // An object on its way in, and the keys of a feed.
    let has_no_bytes = names("--max-cache-bytes")
        && feeds.iter().all(|feed| feed.keys_only)
        && bytes.used + 3 * LARGE_OBJECT > bytes.limit;
    (has_no_feed || has_no_bytes)
        && feeds.iter().all(|feed| feed.watchers > 0)
        && report.troubles.iter().any(|it| it.state == "refusing")
}

/// A client that keeps trying must get synced. Only the first `informers` list again after a 410.
async fn settle(world: &mut World, informers: usize) -> Verdict {
    let mut quiet_rounds = 0;
    for _ in 0..40 {
        let mut is_quiet = true;
        for client in 0..world.clients.len() {
            world.clients[client].timeout = None;
            let items = |world: &World| {
                world
                    .record
                    .exchanges
                    .iter()
                    .map(|it| it.changes().count())
                    .sum::<usize>()
            };
            let before = items(world);
            while world.read(client) {}
            is_quiet &= items(world) == before;
            let resumes = world.clients[client].point.is_some();
            let is_stuck = lacks_room(world, client);
            if world.clients[client].is_idle() && (resumes || client < informers) {
                world
                    .step(Step::Ask(
                        client,
                        if resumes { Ask::Resume } else { Ask::List },
                    ))
                    .await;
                is_quiet &= is_stuck;
            }
            is_quiet &=
                is_stuck || world.clients[client].is_watching() || world.clients[client].is_idle();
        }
        quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
        if quiet_rounds == 2 {
            return Ok(());
        }
        world.step(Step::Pass(ROUND)).await;
    }
    let refusals = world.clients.iter().filter_map(|it| it.refusal.as_ref());
    Err(format!(
        "a client that keeps trying is not synced: {:?}",
        Vec::from_iter(refusals)
    ))
}
