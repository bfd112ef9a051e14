//! The real cache, set up as one process of nsmux would.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    api_server::{ApiServer, Habits},
    cluster::Set,
    record::{IDLE_TIMEOUT, WRITE_WAIT},
};
use crate::{
    cache::{Backing, Cache, Scope, ServedResources, Settings, Target},
    merge::Order,
    wire::Resource,
};

pub static RESOURCE: LazyLock<Arc<Resource>> = LazyLock::new(|| {
    Arc::new(Resource {
        version: "v1".into(),
        plural: "widgets".into(),
        kind: "Widget".into(),
        namespaced: true,
        verbs: vec!["list".into(), "watch".into()],
        ..Resource::default()
    })
});

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub habits: Habits,
    pub order: Order,
    pub set: Set,
    pub journal_bytes: usize,
    /// `None` for the default, which no schedule reaches.
    pub cache_bytes: Option<usize>,
    pub feeds: Option<usize>,
    pub cached_reads: bool,
    pub skip_forbidden: bool,
    pub watch_renewal: Duration,
}

pub struct Nsmux {
    pub cache: Arc<Cache>,
    setup: Setup,
    server: ApiServer,
    scope: Arc<Mutex<Scope>>,
    /// The state folder.
    saved: Arc<Mutex<String>>,
}

impl Nsmux {
    pub fn start(setup: Setup, server: ApiServer) -> Self {
        let saved = Arc::default();
        let nsmux = Self {
            cache: cache(&setup, None, &saved),
            scope: Arc::default(),
            setup,
            server,
            saved,
        };
        nsmux.configure(setup.set);
        nsmux
    }

    /// The new process has a state folder of its own, so the old one's tasks cannot write to it.
    pub fn restart(&mut self) {
        let text = self.saved.lock().clone();
        self.saved = Arc::default();
        self.cache = cache(&self.setup, Some(&text), &self.saved);
    }

    pub fn configure(&self, set: Set) {
        *self.scope.lock() = Scope {
            namespaces: Arc::new(
                set.spaces()
                    .map(|space| space.namespace().clone())
                    .collect(),
            ),
            skip_forbidden: self.setup.skip_forbidden,
            ..Scope::default()
        };
        self.cache.follow_scopes();
    }

    pub fn target(&self) -> Target {
        let scope = self.scope.clone();
        self.cache.target("default", &RESOURCE, || Backing {
            upstream: Arc::new(self.server.clone()),
            scope: Box::new(move || Some(scope.lock().clone())),
            is_stand_in: false,
        })
    }
}

fn cache(setup: &Setup, earlier: Option<&str>, saved: &Arc<Mutex<String>>) -> Arc<Cache> {
    static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| Settings::defaults().expect("defaults"));
    let mut settings = DEFAULTS.clone();
    settings.rules.order = setup.order;
    settings.rules.write_wait = WRITE_WAIT;
    settings.rules.journal_bytes = setup.journal_bytes;
    settings.rules.cached_reads = setup.cached_reads;
    settings.limits.max_cache_bytes = setup.cache_bytes.or(Some(1 << 30));
    settings.limits.max_feeds = setup.feeds.unwrap_or(settings.limits.max_feeds);
    settings.limits.watch_renewal = setup.watch_renewal;
    settings.limits.idle_timeout = IDLE_TIMEOUT;
    settings.limits.forbidden_grace = Duration::from_secs(10);
    let saved = saved.clone();
    let served = ServedResources::new(earlier, move |text| *saved.lock() = text.into());
    Cache::start(settings, served, CancellationToken::new())
}
