//! Operations on one source of one feed, for the task that watches it.

use std::sync::Arc;

use super::{
    context::now,
    feed_handle::{FeedHandle, Trouble},
    resource::ResourceCache,
};
use crate::{
    cache::source::{failure::Failure, lister_watcher::ReadError, reader::Reader},
    merge::{Feed, Gone},
    object::{Event, EventType, Object, Rv, Source},
    wire::Status,
};

/// Whatever gives an `Option` gives `None` once the feed has ended or the source has left it.
pub struct FeedSource {
    pub cache: Arc<ResourceCache>,
    pub feed: Arc<FeedHandle>,
    pub source: Source,
}

impl FeedSource {
    pub fn reader(&self) -> &Reader {
        &self.feed.query.reader
    }

    pub fn failure(&self, error: ReadError) -> Failure {
        self.reader().failure("watch", &self.source, error)
    }

    pub fn lost(&self, how: &str) -> Failure {
        self.failure(ReadError::Lost(Status::unavailable(how)))
    }

    /// Where an upstream watch resumes.
    pub fn resume_rv(&self) -> Option<Rv> {
        self.look(|feed| feed.resume_rv(&self.source))
    }

    /// No event is missing up to here.
    pub fn complete_rv(&self) -> Option<Rv> {
        self.look(|feed| feed.complete_rv(&self.source))
    }

    /// The resourceVersion that something waits for the source to pass, if anything does.
    pub fn awaited(&self) -> Option<Rv> {
        self.look(|feed| feed.awaited(&self.source))
    }

    pub fn objects(&self) -> Option<usize> {
        self.look(|feed| Some(feed.versions(&self.source).len()))
    }

    /// Upstream has sent a bookmark for this resource, so it has a watch cache.
    pub fn has_bookmarks(&self) -> bool {
        self.cache.with(|state| state.has_bookmarks)
    }

    /// Gives the resume point after the event.
    pub fn take_event(&self, event: Event, is_in_order: bool) -> Option<Rv> {
        self.change(|feed| {
            // The feed would take it for a repeat, and drop it.
            if !is_in_order && !is_held(feed, &event) {
                return Err(Gone::BadEvent);
            }
            feed.handle_event(&self.source, event, now())
        })
    }

    /// Gives the resume point after the bookmark.
    pub fn take_bookmark(&self, rv: Rv) -> Option<Rv> {
        self.cache.with(|state| state.has_bookmarks = true);
        self.change(|feed| {
            feed.handle_bookmark(&self.source, rv, now());
            Ok(())
        })
    }

    /// Ends the feed, since it now lacks that event.
    pub fn take_unreadable_event(&self) -> Option<Rv> {
        self.change(|_| Err(Gone::BadEvent))
    }

    /// Tells whether this list at `rv` shows that no event is missing up to there.
    pub fn take_proof(&self, rv: Rv, objects: &[Object]) -> bool {
        let prove = |feed: &mut Feed| Ok(feed.handle_list(&self.source, rv, objects, now()));
        self.cache.update_feed(self.feed.id, prove) == Some(true)
    }

    /// Gives up the history before the last list that proved the source complete, if there is one.
    pub fn skip_to_listed(&self) -> bool {
        let skip = |feed: &mut Feed| Ok(feed.skip_to_listed(&self.source));
        self.cache.update_feed(self.feed.id, skip) == Some(true)
    }

    /// `None` says that the source has a working watch, or needs none.
    pub fn set_trouble(&self, trouble: Option<Trouble>) {
        self.cache.with(|state| {
            if let Some(running) = state.running.get_mut(&self.feed.id) {
                running.set_trouble(&self.cache.set, &self.source, trouble);
            }
        });
    }

    fn look<T>(&self, look: impl FnOnce(&Feed) -> Option<T>) -> Option<T> {
        self.cache.with_feed(self.feed.id, look)?
    }

    fn change(&self, change: impl FnOnce(&mut Feed) -> Result<(), Gone>) -> Option<Rv> {
        self.cache.update_feed(self.feed.id, |feed| {
            // A stream that has dropped one event must not go on, even if its source rejoins.
            if feed.resume_rv(&self.source).is_some() {
                change(feed)?;
            }
            Ok(feed.resume_rv(&self.source))
        })?
    }
}

/// Some aggregated servers open every watch with the versions that the feed holds already.
fn is_held(feed: &Feed, Event { kind, object, .. }: &Event) -> bool {
    let held = feed.get(&object.key);
    *kind != EventType::Deleted && held.is_some_and(|held| held.rv == object.rv)
}
