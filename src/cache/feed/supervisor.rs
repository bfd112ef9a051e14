//! The task that owns a feed's reflectors, and runs its timers.

use std::{collections::BTreeMap, future::pending, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use tokio::{task::JoinHandle, time::timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{membership::change_members, reflector::reflect};
use crate::{
    cache::{
        source::reader::OpenWatch,
        state::{feed_handle::FeedHandle, feed_source::FeedSource, resource::ResourceCache},
    },
    merge::Gone,
    object::Source,
};

pub fn spawn(cache: Arc<ResourceCache>, feed: Arc<FeedHandle>, watches: Vec<(Source, OpenWatch)>) {
    spawn_vital(cache.clone(), feed.clone(), move || async move {
        let close_at_shutdown = async {
            cache.context.shutdown.cancelled().await;
            feed.watchers.notify_closing();
            pending().await
        };
        tokio::select! {
            biased;
            () = feed.ended.cancelled() => {}
            () = keep_reflectors(&cache, &feed, watches) => {}
            () = run_timers(&cache, &feed) => {}
            () = feed.watchers.deliver_postponed() => {}
            () = feed.namespace_watchers.deliver_postponed() => {}
            () = close_at_shutdown => {}
        }
        Gone::TaskEnded
    });
}

/// The feed ends with the task, even if that panics. Without it, a source would fall silent on
/// watches that look healthy.
fn spawn_vital<F>(
    cache: Arc<ResourceCache>,
    feed: Arc<FeedHandle>,
    task: impl FnOnce() -> F + Send + 'static,
) -> JoinHandle<()>
where
    F: Future<Output = Gone> + Send,
{
    tokio::spawn(async move {
        let cause = AssertUnwindSafe(task()).catch_unwind().await;
        cache.end_feed(feed.id, cause.unwrap_or(Gone::TaskEnded));
    })
}

/// Keeps one reflector for each member, through set changes.
async fn keep_reflectors(
    cache: &Arc<ResourceCache>,
    feed: &Arc<FeedHandle>,
    mut joined: Vec<(Source, OpenWatch)>,
) {
    let of = |source| FeedSource {
        cache: cache.clone(),
        feed: feed.clone(),
        source,
    };
    let mut reflectors = BTreeMap::new();
    while let Some(members) = cache.members_of(feed) {
        for (source, _) in reflectors.extract_if(.., |source, _| !members.contains(source)) {
            of(source).set_trouble(None);
        }
        for (source, watch) in std::mem::take(&mut joined) {
            let start = Box::new((of(source.clone()), watch));
            let task = spawn_vital(cache.clone(), feed.clone(), || reflect(start));
            reflectors.insert(source, AbortOnDropHandle::new(task));
        }
        feed.set_changed.notified().await;
        if cache.earliest_change(feed).is_some() {
            match Box::pin(change_members(cache, feed)).await {
                Some(watches) => joined = watches,
                None => cache.end_feed(feed.id, Gone::SetChanged),
            }
        }
    }
}

async fn run_timers(cache: &ResourceCache, feed: &FeedHandle) {
    while let Some(timeout) = cache.next_timeout(feed) {
        let moved = feed.timer_moved.notified();
        match timeout {
            None => moved.await,
            Some(timeout) if timeout_at(timeout.into(), moved).await.is_ok() => {}
            Some(_) => cache.handle_timeout(feed),
        }
    }
}
