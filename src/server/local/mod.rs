//! Lists and watches of cluster-scoped kinds: forwarded, unless an option puts a stand-in there.

mod answer;
mod namespaces;
mod present;
mod store;

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use http::{Request, Response, StatusCode, Uri, request::Parts};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::{
    answer::{Ending, Question},
    namespaces::VirtualNamespaces,
    store::{Item, Selection, Store, is_stand_in},
};
use super::{
    Caller, forward,
    merged::warn,
    route::{self, count, with_query},
};
use crate::{
    config::limits::Limits,
    merge::{Namespace, Rv},
    sets::{Sets, View, WhenForbidden},
    telemetry::metrics::Limit,
    upstream::{self, Body, Upstream, empty},
    wire::{ListOptions, Match, Path, Resource, Status, Version},
};

/// How long a watch that can report nothing stays quiet. Some clients hang up after 30 s, and
/// would never get its 410.
const LONGEST_SILENCE: Duration = Duration::from_secs(25);
const MAX_STATUS_BYTES: usize = 1 << 20;

pub struct Local {
    context: Arc<Context>,
    watchers: Arc<Semaphore>,
    /// The stand-ins of `--empty` and `--static`.
    configured: Mutex<HashMap<Arc<Resource>, watch::Sender<Store>>>,
    /// By set.
    namespaces: Mutex<HashMap<String, Arc<VirtualNamespaces>>>,
    /// The kinds whose refusal has been logged.
    hinted: Mutex<HashSet<String>>,
}

struct Context {
    upstream: Upstream,
    sets: Sets,
    limits: Limits,
    shutdown: CancellationToken,
}

impl Local {
    pub fn new(parts: &route::Parts) -> Self {
        let max_watchers = parts.limits.max_watchers.min(Semaphore::MAX_PERMITS);
        Self {
            watchers: Arc::new(Semaphore::new(max_watchers)),
            context: Arc::new(Context {
                upstream: parts.upstream.clone(),
                sets: parts.sets.clone(),
                limits: parts.limits.clone(),
                shutdown: parts.shutdown.clone(),
            }),
            configured: Default::default(),
            namespaces: Default::default(),
            hinted: Default::default(),
        }
    }

    /// Answers a GET of a whole collection, made as nsmux's own identity.
    ///
    /// `narrowed` is the request's URI with the kind's configured selectors added, for upstream.
    pub async fn list_or_watch(
        &self,
        set: &str,
        resource: &Arc<Resource>,
        path: &Path,
        request: Request<Body>,
        mut narrowed: Uri,
    ) -> Result<Response<Body>, Status> {
        let (head, _) = request.into_parts();
        let view = self.context.sets.current();
        let query = head.uri.query().unwrap_or_default();
        let watch = ListOptions::is_watch(query, path.legacy_watch);
        // A mistake is upstream's to report, unless a stand-in answers.
        let options = ListOptions::parse(query, path.legacy_watch);
        if view.virtual_namespaces() && is_namespaces(resource) {
            let question = Question::new(head, resource, options?)?;
            return self.virtual_namespaces(set, resource, question).await;
        }
        let is_covered = has_stand_in(&view, resource, if watch { "watch" } else { "list" });

        // Upstream would take a stand-in's revision for a future one, and watch in silence.
        if let Ok(options) = &options
            && let Some(rv) = named_revision(options).filter(|rv| is_stand_in(*rv))
        {
            let question = || Question::new(head.clone(), resource, options.clone());
            if is_covered && !self.context.may_list(resource).await? {
                return self.configured(resource, question()?);
            }
            if watch && !options.wants_initial_events() {
                let question = question()?;
                let expired = question.unexplained(rv);
                return Ok(question.silence(async { Some(expired) }.boxed()));
            }
            if options.continue_token.is_some() || options.version_match == Some(Match::Exact) {
                return Err(question()?.unexplained(rv));
            }
            narrowed = without_revision(&narrowed, watch)?;
        }

        let mut forwarded = Request::from_parts(head.clone(), empty());
        *forwarded.uri_mut() = narrowed;
        let response = forward(&self.context.upstream, Caller::Own, forwarded).await;
        if response.status() == StatusCode::FORBIDDEN && is_covered {
            return self.after_refusal(head, resource, options?, response).await;
        }
        if response.status() == StatusCode::FORBIDDEN {
            self.hint(resource);
        }
        count("forwarded");
        Ok(response)
    }

    async fn after_refusal(
        &self,
        head: Parts,
        resource: &Arc<Resource>,
        options: ListOptions,
        refusal: Response<Body>,
    ) -> Result<Response<Body>, Status> {
        let question = Question::new(head, resource, options)?;
        let options = &question.options;
        if !options.watch || !self.context.may_list(resource).await? {
            return self.configured(resource, question);
        }
        // The real objects can be listed, so nothing else may be shown. A refused streaming list
        // makes the client list them, and a 410 makes it do so again.
        if options.send_initial_events == Some(true) {
            count("forwarded");
            return Ok(refusal);
        }
        let why = format!("nsmux may list {resource} but not watch them");
        let expired = Status::expired(format!("{why}; list again"));
        let silence = options
            .timeout
            .unwrap_or(Duration::MAX)
            .min(LONGEST_SILENCE);
        let ending = self.ending(None, sleep(silence).map(|()| expired))?;
        let mut response = question.silence(ending);
        warn(
            response.headers_mut(),
            &format!("{why}, so this watch shows no changes"),
        );
        count("local");
        Ok(response)
    }

    fn configured(
        &self,
        resource: &Arc<Resource>,
        question: Question,
    ) -> Result<Response<Body>, Status> {
        let new_store = || watch::Sender::new(Store::new(SystemTime::now()));
        let mut stores = self.configured.lock();
        let store = stores
            .entry(resource.clone())
            .or_insert_with(new_store)
            .clone();
        drop(stores);
        self.context.load(resource, &store);
        let is_empty = store.borrow().items().next().is_none();
        if !is_empty {
            question.require_fields(["metadata.name", "metadata.namespace"])?;
        }
        let mut response = if question.options.watch {
            let upkeep = self
                .context
                .clone()
                .keep_loaded(resource.clone(), store.clone());
            let ending = self.ending(question.options.timeout, upkeep)?;
            question.watch(store.subscribe(), ending)?
        } else {
            question.list(&store.borrow())?
        };
        let shown = if is_empty { "none" } else { "static objects" };
        let warning = format!("nsmux may not list {resource}, and shows {shown} instead");
        warn(response.headers_mut(), &warning);
        count("local");
        Ok(response)
    }

    async fn virtual_namespaces(
        &self,
        set: &str,
        resource: &Arc<Resource>,
        question: Question,
    ) -> Result<Response<Body>, Status> {
        question.require_fields(["metadata.name", "status.phase"])?;
        let mut views = self.context.sets.subscribe();
        let new = || Arc::new(VirtualNamespaces::new(self.context.clone(), set, resource));
        let namespaces = self
            .namespaces
            .lock()
            .entry(set.into())
            .or_insert_with(new)
            .clone();

        let options = &question.options;
        let resumes = options.watch && !options.wants_initial_events();
        let takes_cached = resumes || options.resource_version == Version::Any;
        if options.continue_token.is_none() && !(takes_cached && namespaces.is_followed()) {
            namespaces.refresh().await?;
        }
        let response = if options.watch {
            let (follower, set) = (namespaces.follow(), set.to_owned());
            let upkeep = async move {
                let _follower = follower;
                let is_off =
                    |view: &Arc<View>| !view.virtual_namespaces() || view.members(&set).is_none();
                // An error means that nsmux is exiting, which ends the watch too.
                let _ = views.wait_for(is_off).await;
                Status::expired("nsmux no longer shows this set as namespaces; list again")
            };
            let ending = self.ending(options.timeout, upkeep)?;
            question.watch(namespaces.store(), ending)?
        } else {
            question.list(&namespaces.store().borrow())?
        };
        count("local");
        Ok(response)
    }

    /// Ends a watch cleanly at its timeout or at shutdown, or with what `upkeep` gives.
    fn ending(
        &self,
        timeout: Option<Duration>,
        upkeep: impl Future<Output = Status> + Send + 'static,
    ) -> Result<Ending, Status> {
        let permit = self.watchers.clone().try_acquire_owned().map_err(|_| {
            Limit::Watchers.hit();
            Status::too_many_requests(format!(
                "nsmux already serves {} watches of stand-ins; try again, or raise --max-watchers",
                self.context.limits.max_watchers
            ))
        })?;
        let (shutdown, timeout) = (self.context.shutdown.clone(), timeout.map(sleep));
        let timeout = timeout.map_or(pending().right_future(), FutureExt::left_future);
        Ok(Box::pin(async move {
            let _permit = permit;
            tokio::select! {
                biased;
                () = shutdown.cancelled() => None,
                () = timeout => None,
                status = upkeep => Some(status),
            }
        }))
    }

    fn hint(&self, resource: &Resource) {
        if !self.hinted.lock().insert(resource.to_string()) {
            return;
        }
        let option = if is_namespaces(resource) {
            "--virtual-namespaces to show it the set".into()
        } else {
            format!("--empty {resource} to show it none, or --static FILE to show it given ones")
        };
        tracing::warn!(
            "{resource} are cluster-scoped, and the API server refused to list or watch them; if a program blocks on this, use {option}"
        );
    }
}

impl Context {
    /// The body of a successful GET.
    async fn get(&self, path: &str) -> Result<Body, Status> {
        let response = self.upstream.get(path, "application/json").await;
        let (head, body) = response.map_err(|error| error.status())?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = upstream::read(body, MAX_STATUS_BYTES).await;
        Err(Status::from_reply(
            head.status,
            &head.headers,
            &body.unwrap_or_default(),
        ))
    }

    async fn may_list(&self, resource: &Resource) -> Result<bool, Status> {
        let path = resource.path(&Namespace::all());
        match self.get(&format!("{path}?limit=1")).await {
            Ok(_) => Ok(true),
            Err(status) if status.code == StatusCode::FORBIDDEN => Ok(false),
            Err(status) => Err(status),
        }
    }

    /// Fills a store from the configuration. False if that no longer has a stand-in for the kind.
    fn load(&self, resource: &Resource, store: &watch::Sender<Store>) -> bool {
        let mut is_configured = false;
        // The view is read under the store's lock, so that an older one never follows a newer.
        store.send_modify(|store| {
            let view = self.sets.current();
            let objects = match view.cluster_kind(resource).map(|kind| kind.when_forbidden) {
                None | Some(WhenForbidden::Fail) => return,
                Some(WhenForbidden::Empty) => Arc::default(),
                Some(WhenForbidden::Static(objects)) => objects,
            };
            // In this order the codec takes them for custom resources, and lists keep their type.
            let type_meta = json!({"apiVersion": resource.api_version(), "kind": resource.kind});
            let typed = objects
                .iter()
                .map(|it| present::joined([type_meta.clone(), it.clone()]));
            let selection = configured_selection(&view, resource);
            store.replace(
                typed
                    .map(Item::made_up)
                    .filter(|item| selection.admits(item)),
            );
            is_configured = true;
        });
        is_configured
    }

    /// Follows the configuration until the stand-in is removed or the real objects may be listed.
    async fn keep_loaded(
        self: Arc<Self>,
        resource: Arc<Resource>,
        store: watch::Sender<Store>,
    ) -> Status {
        let mut views = self.sets.subscribe();
        while self.load(&resource, &store) {
            tokio::select! {
                Ok(()) = views.changed() => {}
                () = sleep(self.limits.watch_renewal) => {
                    if self.may_list(&resource).await == Ok(true) {
                        break;
                    }
                }
            }
        }
        Status::expired(format!(
            "nsmux no longer stands in for {resource}; list again"
        ))
    }
}

pub fn is_namespaces(resource: &Resource) -> bool {
    resource.group.is_empty() && resource.plural == "namespaces"
}

/// Whether `--empty` or `--static` answers when upstream refuses this verb.
pub fn has_stand_in(view: &View, resource: &Resource, verb: &str) -> bool {
    let kind = view.cluster_kind(resource);
    resource.supports(verb) && kind.is_some_and(|kind| kind.when_forbidden != WhenForbidden::Fail)
}

/// The kind's selectors apply to the store itself, so that a reload of them shows as events.
fn configured_selection(view: &View, resource: &Resource) -> Selection {
    let kind = view.cluster_kind(resource);
    kind.and_then(|kind| Selection::parse(&kind.label_selector, &kind.field_selector).ok())
        .unwrap_or_default()
}

fn named_revision(options: &ListOptions) -> Option<Rv> {
    match (&options.continue_token, options.resource_version) {
        (Some(token), _) => token.rv,
        (None, Version::At(rv)) => Some(rv),
        (None, _) => None,
    }
}

/// Asks for the latest instead. The API server reads only a parameter's first value.
fn without_revision(uri: &Uri, watch: bool) -> Result<Uri, Status> {
    let matching = if watch { "" } else { "resourceVersionMatch=&" };
    let query = format!(
        "resourceVersion=&{matching}{}",
        uri.query().unwrap_or_default()
    );
    with_query(uri.path(), Some(&query))
}
