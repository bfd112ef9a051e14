//! Clients that list, watch and resume as the libraries do: from the last resourceVersion that
//! they received, not the highest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::LAST;
use super::reader::{self, Change, Collection, Stream, Type};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Lists in pages, and never hangs up by itself.
    Steady,
    /// client-go: lists at "0", and after a 410 at the refused resourceVersion.
    Reflector,
    /// The JavaScript informer: a fresh list, and no bookmarks.
    NoBookmarks,
    /// client-go from 1.35.
    StreamingList,
}

#[derive(Clone, Debug)]
pub enum Step {
    Listed(List),
    /// A stream was accepted. The changes and bookmarks that follow came on it.
    Opened,
    Change(Change),
    Bookmark(u64),
    Expired,
}

#[derive(Clone, Debug)]
pub struct List {
    pub rv: u64,
    /// The request's "not older than". Without one the list is fresh.
    pub oldest: Option<u64>,
    pub is_inexact: bool,
    pub objects: Vec<Change>,
}

#[derive(Default)]
pub struct Record {
    pub steps: Vec<Step>,
    latest: HashMap<String, u64>,
    finished: HashSet<String>,
}

impl Record {
    pub fn has_passed(&self, namespaces: &[String], revision: u64) -> bool {
        let passed = |namespace| self.latest.get(namespace) > Some(&revision);
        namespaces.iter().all(passed)
    }

    fn push(&mut self, step: Step) {
        let objects = match &step {
            Step::Listed(list) => &list.objects[..],
            Step::Change(change) => {
                self.latest.insert(change.namespace.clone(), change.rv);
                std::slice::from_ref(change)
            }
            _ => &[],
        };
        let last = objects.iter().filter(|object| object.name == LAST);
        self.finished
            .extend(last.map(|object| object.namespace.clone()));
        self.steps.push(step);
    }
}

pub struct Follower {
    client: Collection,
    style: Style,
    selector: &'static str,
    namespaces: usize,
    record: Arc<Mutex<Record>>,
    last_rv: Option<u64>,
    synced: bool,
}

impl Follower {
    pub fn new(
        client: Collection,
        style: Style,
        selector: &'static str,
        namespaces: usize,
    ) -> Self {
        Self {
            client,
            style,
            selector,
            namespaces,
            record: Arc::default(),
            last_rv: None,
            synced: false,
        }
    }

    pub fn record(&self) -> Arc<Mutex<Record>> {
        self.record.clone()
    }

    pub async fn run(mut self) {
        while !self.is_finished() {
            let done = match (self.synced, self.style) {
                (true, _) => self.resume().await,
                (false, Style::StreamingList) => self.stream_list().await,
                (false, _) => self.list().await,
            };
            if done.is_none() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn list(&mut self) -> Option<()> {
        let oldest = (self.style == Style::Reflector).then(|| self.last_rv.unwrap_or(0));
        let version = oldest.map(|rv| rv.to_string()).unwrap_or_default();
        let limit = if self.style == Style::Steady { 25 } else { 0 }.to_string();
        let (mut objects, mut token, mut first_rv) = (Vec::new(), String::new(), None);
        loop {
            let query = [
                ("labelSelector", self.selector),
                ("resourceVersion", &version),
                ("limit", &limit),
                ("continue", &token),
            ];
            let page = reader::list(&self.client, &query).await?;
            let rv = *first_rv.get_or_insert(page.metadata.rv());
            assert_eq!(page.metadata.rv(), rv, "the pages of one list");
            let added = |object| Change::new(Type::Added, object);
            objects.extend(page.items.into_iter().map(added));
            token = page.metadata.token;
            if token.is_empty() {
                let key = |object: &Change| format!("{}/{}", object.namespace, object.name);
                assert!(objects.is_sorted_by_key(key), "out of order: {objects:?}");
                self.listed(rv, oldest, page.is_inexact, objects);
                return Some(());
            }
        }
    }

    async fn stream_list(&mut self) -> Option<()> {
        let version = self.last_rv.map(|rv| rv.to_string()).unwrap_or_default();
        let query = [
            ("labelSelector", self.selector),
            ("resourceVersion", &version),
            ("resourceVersionMatch", "NotOlderThan"),
            ("sendInitialEvents", "true"),
            ("allowWatchBookmarks", "true"),
        ];
        let mut stream = Stream::open(&self.client, &query).await?;
        let mut objects = Vec::new();
        loop {
            let frame = stream.next().await?;
            match frame.kind {
                Type::Added => objects.push(Change::new(frame.kind, frame.object)),
                Type::Bookmark if frame.object.metadata.ends_initial_events() => {
                    self.listed(frame.object.metadata.rv(), self.last_rv, false, objects);
                    return self.follow(stream).await;
                }
                Type::Error if frame.object.code == 410 => {
                    self.note(Step::Expired);
                    return None;
                }
                _ => panic!("among the initial events: {frame:?}"),
            }
        }
    }

    async fn resume(&mut self) -> Option<()> {
        let bookmarks = (self.style != Style::NoBookmarks).to_string();
        let from = self.last_rv?.to_string();
        let query = [
            ("labelSelector", self.selector),
            ("resourceVersion", &from),
            ("allowWatchBookmarks", &bookmarks),
        ];
        let stream = Stream::open(&self.client, &query).await?;
        self.follow(stream).await
    }

    /// Hanging up at any moment, with events on their way, is what makes resuming hard.
    async fn follow(&mut self, mut stream: Stream) -> Option<()> {
        self.note(Step::Opened);
        let stay = match self.style {
            Style::Steady => Duration::from_secs(24 * 3600),
            _ => Duration::from_millis(fastrand::u64(50..1500)),
        };
        let hang_up = Instant::now() + stay;
        while !self.is_finished() {
            let Ok(frame) = timeout_at(hang_up, stream.next()).await else {
                break;
            };
            let frame = frame?;
            if frame.kind == Type::Error {
                // Any other in-stream error is fatal to some clients.
                assert_eq!(frame.object.code, 410, "{frame:?}");
                self.note(Step::Expired);
                self.synced = false;
                break;
            }
            let rv = frame.object.metadata.rv();
            let overtaken = self.last_rv.replace(rv) > Some(rv);
            if frame.kind == Type::Bookmark {
                assert_ne!(self.style, Style::NoBookmarks, "a bookmark, unasked");
                self.note(Step::Bookmark(rv));
                continue;
            }
            self.note(Step::Change(Change::new(frame.kind, frame.object)));
            // The worst moment: the client holds a resourceVersion below one that it has seen.
            if overtaken && self.style != Style::Steady && fastrand::u8(..4) == 0 {
                break;
            }
        }
        Some(())
    }

    fn listed(&mut self, rv: u64, oldest: Option<u64>, is_inexact: bool, objects: Vec<Change>) {
        self.note(Step::Listed(List {
            rv,
            oldest,
            is_inexact,
            objects,
        }));
        (self.last_rv, self.synced) = (Some(rv), true);
    }

    fn note(&self, step: Step) {
        self.record.lock().push(step);
    }

    fn is_finished(&self) -> bool {
        self.record.lock().finished.len() == self.namespaces
    }
}
