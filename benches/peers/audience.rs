//! Many watchers, each of which notes when its events arrive.

use std::time::Instant;

use futures::{StreamExt, future::join_all, stream};
use tokio::task::JoinHandle;

use crate::{
    contender::Server,
    method::Arrivals,
    raw::RawConnection,
    stage::Stage,
    support::{CONFIGMAPS, rv, within},
};

pub struct Heard {
    pub arrivals: Arrivals,
    pub finished: Instant,
    /// It must not close while others are measured.
    _watch: RawConnection,
}

pub struct Audience(Vec<JoinHandle<Option<Heard>>>);

impl Audience {
    /// Opens the watches, each on a connection of its own.
    pub async fn gather(stage: &Stage, server: &Server, watchers: usize, writes: usize) -> Self {
        let path = server.lane.watch_path(starting_point(stage, server).await);
        let watches = stream::iter(0..watchers)
            .map(|_| server.endpoint.watch(&path))
            .buffer_unordered(32);
        Self(
            watches
                .map(|watch| tokio::spawn(listen(watch, writes)))
                .collect()
                .await,
        )
    }

    /// `None` if the server ended a watch early. Otherwise it fails unless every watcher got every
    /// event, once.
    pub async fn heard(self) -> Option<Vec<Heard>> {
        let heard = within("every event to reach every watcher", join_all(self.0)).await;
        heard
            .into_iter()
            .map(|heard| heard.expect("a watcher failed"))
            .collect()
    }
}

/// nsmux watches only from what it can explain, which a list through it is sure to be.
async fn starting_point(stage: &Stage, server: &Server) -> u64 {
    match &server.lister {
        Some(client) => rv(&client
            .list(&format!("{}?labelSelector=none", CONFIGMAPS.all()))
            .await),
        None => stage.revision().await,
    }
}

async fn listen(mut watch: RawConnection, writes: usize) -> Option<Heard> {
    let mut arrivals = Arrivals::awaiting(0..writes);
    while arrivals.count() < writes {
        if watch.has_ended() {
            return None;
        }
        watch.read(|piece| arrivals.take(piece)).await;
        assert_eq!(arrivals.stray, None, "an event was repeated or unexpected");
    }
    Some(Heard {
        arrivals,
        finished: Instant::now(),
        _watch: watch,
    })
}
