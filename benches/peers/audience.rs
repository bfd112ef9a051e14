//! Many watchers, each of which notes when its events arrive.

use std::{sync::LazyLock, time::Instant};

use futures::{StreamExt, future::join_all, stream};
use memchr::memmem::Finder;
use tokio::task::JoinHandle;

use crate::{
    contender::Server,
    stage::{MARK, Stage},
    support::{CONFIGMAPS, rv, within},
    watch::Watch,
};

/// When each write's event came, and the stream, which must not close while others are measured.
type Heard = (Vec<Instant>, Watch);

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
    pub async fn arrivals(self) -> Option<Vec<Heard>> {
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

async fn listen(mut watch: Watch, writes: usize) -> Option<Heard> {
    let mut times = vec![None; writes];
    let mut missing = writes;
    let mut partial = Vec::new();
    while missing > 0 {
        if watch.has_ended() {
            return None;
        }
        let take = |piece: &[u8]| {
            let now = Instant::now();
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', piece) {
                let mut event = &piece[start..end];
                if !partial.is_empty() {
                    partial.extend_from_slice(event);
                    event = &partial;
                }
                if let Some(number) = write_number(event) {
                    let earlier = times[number].replace(now);
                    assert!(earlier.is_none(), "event {number} came twice");
                    missing -= 1;
                }
                partial.clear();
                start = end + 1;
            }
            partial.extend_from_slice(&piece[start..]);
        };
        watch.read(take).await;
    }
    Some((times.into_iter().flatten().collect(), watch))
}

/// `None` for the ConfigMaps that a young API server still writes itself.
fn write_number(event: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));
    let Some(found) = FINDER.find(event) else {
        let text = String::from_utf8_lossy(event);
        let own = text.contains(r#""namespace":"kube-system""#);
        assert!(own, "unexpected: {text}");
        return None;
    };
    let digits = event[found + MARK.len()..][..8].iter();
    Some(digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
}
