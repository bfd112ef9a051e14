//! The task that owns a feed's other tasks, and runs its timers.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use tokio::{task::JoinSet, time::sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    change::change_members,
    follow::{follow, hurry},
    reader::Events,
    running::Running,
};
use crate::merge::{Feed, Gone, Namespace};

pub async fn supervise(running: Arc<Running>, watches: Vec<(Namespace, Events)>) {
    let close_at_shutdown = async {
        running.query.mux.context.parts.shutdown.cancelled().await;
        running.bell.ring_for_closing();
        std::future::pending().await
    };
    tokio::select! {
        () = running.retired.cancelled() => {}
        () = follow_members(&running, watches) => {}
        () = do_chores(&running) => {}
        () = running.bell.ring_postponed() => {}
        () = close_at_shutdown => {}
    }
}

/// Keeps one follower for each member, through set changes.
async fn follow_members(running: &Arc<Running>, mut joined: Vec<(Namespace, Events)>) {
    let mut followers = HashMap::new();
    while let Some(members) = running.peek(|feed| feed.members().clone()) {
        for (namespace, _) in followers.extract_if(|namespace, _| !members.contains(namespace)) {
            running.clear_trouble(&namespace);
        }
        for (namespace, events) in joined {
            let task = tokio::spawn(follow(running.clone(), namespace.clone(), events));
            followers.insert(namespace, AbortOnDropHandle::new(task));
        }
        running.pauses.notified().await;
        joined = Vec::new();
        if running.peek(Feed::is_paused) == Some(true) {
            match change_members(running).await {
                Some(watches) => joined = watches,
                None => running.end(Gone::SetChanged),
            }
        }
    }
}

async fn do_chores(running: &Arc<Running>) {
    let mut hurrying = JoinSet::new();
    let mut hurried = HashSet::new();
    loop {
        let look = |feed: &Feed| {
            let unasked = feed
                .lagging()
                .filter(|namespace| !hurried.contains(*namespace));
            (feed.poll_timeout(), unasked.cloned().collect::<Vec<_>>())
        };
        let Some((timeout, lagging)) = running.peek(look) else {
            return;
        };
        for namespace in lagging {
            hurried.insert(namespace.clone());
            let running = running.clone();
            hurrying.spawn(async move {
                hurry(&running, &namespace).await;
                namespace
            });
        }
        let timer = async {
            match timeout {
                Some(timeout) => sleep_until(timeout.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = running.chores.notified() => {}
            Some(Ok(namespace)) = hurrying.join_next() => {
                hurried.remove(&namespace);
            }
            () = timer => {
                running.update(|feed| feed.handle_timeout(Instant::now()));
            }
        }
    }
}
