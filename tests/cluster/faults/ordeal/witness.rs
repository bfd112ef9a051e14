//! The administrator's watch, straight from the API server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::judge::Truth;
use super::reader::{self, Change, Collection, Stream, Type};
use crate::support::{eventually, until};

#[derive(Clone)]
struct Source {
    admin: Collection,
    namespaces: Vec<String>,
    selector: &'static str,
    changes: Arc<Mutex<Vec<Change>>>,
}

pub struct Witness {
    source: Source,
    task: AbortOnDropHandle<()>,
}

impl Witness {
    /// The namespaces must be empty.
    pub async fn start(admin: Collection, namespaces: &[String], selector: &'static str) -> Self {
        let source = Source {
            admin,
            namespaces: namespaces.to_vec(),
            selector,
            changes: Arc::default(),
        };
        let task = source.follow_from_now().await;
        Self { source, task }
    }

    pub fn len(&self) -> usize {
        self.source.changes.lock().len()
    }

    pub fn changes(&self) -> Vec<Change> {
        self.source.changes.lock().clone()
    }

    /// Waits until the changes add up to what the API server lists. Nothing may be writing.
    pub async fn catch_up(&self) {
        until("the administrator's watch to catch up", async || {
            assert!(!self.task.is_finished(), "the administrator's watch broke");
            let (_, objects) = self.source.list().await;
            Truth::new(&self.changes()).ends_in(&objects)
        })
        .await;
    }

    /// A restarted API server refuses a watch from before its start, so the witness must have
    /// caught up before the restart, and nothing may be written until this returns.
    pub async fn go_on_after_restart(&mut self) {
        self.task = self.source.follow_from_now().await;
        self.catch_up().await;
    }

    pub fn suspend(&self) {
        self.task.abort();
    }
}

impl Source {
    async fn list(&self) -> (u64, Vec<Change>) {
        let query = [("labelSelector", self.selector)];
        let read = async || reader::list(&self.admin, &query).await;
        let list = eventually("the administrator's list", read).await;
        let objects = list.items.into_iter();
        let objects = objects.map(|object| Change::new(Type::Added, object));
        let ours = objects.filter(|object| self.namespaces.contains(&object.namespace));
        (list.metadata.rv(), ours.collect())
    }

    async fn follow_from_now(&self) -> AbortOnDropHandle<()> {
        let (now, _) = self.list().await;
        AbortOnDropHandle::new(tokio::spawn(self.clone().follow(now)))
    }

    async fn follow(self, mut from: u64) {
        loop {
            let start = from.to_string();
            let query = [
                ("labelSelector", self.selector),
                ("resourceVersion", &start),
            ];
            if let Some(mut stream) = Stream::open(&self.admin, &query).await {
                while let Some(frame) = stream.next().await {
                    assert_ne!(frame.kind, Type::Error, "the administrator got {frame:?}");
                    let change = Change::new(frame.kind, frame.object);
                    from = change.rv;
                    if self.namespaces.contains(&change.namespace) {
                        self.changes.lock().push(change);
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
