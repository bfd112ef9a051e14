//! The ConfigMaps that are written to. Nothing here can change or delete any other object.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::method::mark;
use crate::{
    backoff::Backoff,
    cli::tools::{
        api,
        output::{self, quoted},
    },
    upstream::{self, Upstream},
    wire::Status,
};

const VERBS: [&str; 5] = ["create", "patch", "delete", "list", "watch"];
const REQUESTS_AT_ONCE: usize = 4;
const DELETE_TRIES: usize = 5;

pub struct Objects {
    upstream: Upstream,
    namespaces: Vec<String>,
    /// Each namespace has two: one that is watched through nsmux, and one that is watched directly.
    names: [String; 2],
    /// By namespace, then by name.
    created: Vec<Created>,
}

struct Created {
    namespace: String,
    name: String,
    /// `None` if the reply was lost, so that the object may or may not exist.
    uid: Option<String>,
}

pub fn collection(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

impl Objects {
    pub fn new(upstream: Upstream, namespaces: Vec<String>) -> Self {
        let run = fastrand::u64(..) >> 16;
        Self {
            upstream,
            namespaces,
            names: ["merged", "direct"].map(|path| format!("nsmux-bench-{run:012x}-{path}")),
            created: Vec::new(),
        }
    }

    pub fn namespaces(&self) -> &[String] {
        &self.namespaces
    }

    pub fn names(&self) -> &[String; 2] {
        &self.names
    }

    /// Above all, nothing must be created that could not be deleted.
    pub async fn check_rights(&self) -> anyhow::Result<()> {
        let lacks = async |namespace: &String| {
            let mut missing = Vec::new();
            for verb in VERBS {
                let right = json!({"namespace": namespace, "resource": "configmaps", "verb": verb});
                let answer = self.upstream.may(right).await;
                if !answer.map_err(|status| anyhow!(status.message))? {
                    missing.push(verb);
                }
            }
            let verbs = missing.join(", ");
            anyhow::Ok((!missing.is_empty()).then(|| format!("{verbs} in {namespace}")))
        };
        let reviews = stream::iter(&self.namespaces).map(lacks);
        let missing: Vec<_> = reviews.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let missing = Vec::from_iter(missing.into_iter().flatten());
        ensure!(
            missing.is_empty(),
            "nothing was written, because you lack these rights to configmaps: {}. `nsmux rbac` prints Roles that grant them",
            missing.join("; "),
        );
        Ok(())
    }

    /// Heeds `stop` only between requests: one that is abandoned could land after its deletion.
    pub async fn create(
        &mut self,
        period: Duration,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let mut pace = interval(period);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        output::print_notes([format!("creating {} ConfigMaps", 2 * self.namespaces.len())]);
        for namespace in &self.namespaces {
            for name in &self.names {
                if stop.run_until_cancelled(pace.tick()).await.is_none() {
                    return Ok(());
                }
                let labels = json!({"app.kubernetes.io/managed-by": "nsmux-bench"});
                let object = json!({"metadata": {"name": name, "labels": labels}});
                let created = self.created.push_mut(Created {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    uid: None,
                });
                let path = collection(namespace);
                let reply = api::send(&self.upstream, Method::POST, &path, Some(&object)).await;
                match reply.with_context(|| format!("cannot create {namespace}/{name}"))? {
                    Ok(object) => {
                        let uid = object.pointer("/metadata/uid").and_then(Value::as_str);
                        created.uid = uid.map(String::from);
                    }
                    Err(Status { code, message, .. }) => {
                        // After a server's error the object may exist all the same.
                        self.created.pop_if(|_| code < 500);
                        bail!("cannot create {namespace}/{name}: {message}");
                    }
                }
            }
        }
        Ok(())
    }

    /// `namespace` and `name` are indices.
    pub async fn write(&self, namespace: usize, name: usize, number: usize) -> anyhow::Result<()> {
        let object = self.created.get(namespace * self.names.len() + name);
        let object = object.context("an object was not created")?;
        // With the UID, the patch fails on another object of the same name.
        let patch = json!({"metadata": {"uid": object.uid}, "data": {"mark": mark(number)}});
        let request = Request::patch(object.path())
            .header(header::CONTENT_TYPE, "application/merge-patch+json")
            .header(header::ACCEPT, "application/json")
            .body(upstream::full(patch.to_string()));
        let reply = self.upstream.ask::<Value>(request).await.flatten();
        reply
            .map(drop)
            .map_err(|status| object.error("patch", &status))
    }

    /// Afterwards it holds only those that may be left.
    pub async fn remove(&mut self) -> anyhow::Result<()> {
        if self.created.is_empty() {
            return Ok(());
        }
        output::print_notes([format!("deleting {} ConfigMaps", self.created.len())]);
        let deletions = stream::iter(&self.created).map(|object| object.delete(&self.upstream));
        let outcomes: Vec<_> = deletions.buffered(REQUESTS_AT_ONCE).collect().await;
        let mut failed = outcomes.iter().map(Result::is_err);
        self.created.retain(|_| failed.next() == Some(true));
        outcomes.into_iter().collect()
    }

    pub fn removal_command(&self, options: &upstream::Options) -> String {
        let mut kubectl = "kubectl".to_owned();
        if let Some(file) = &options.kubeconfig {
            kubectl += &format!(" --kubeconfig {}", quoted(&file.to_string_lossy()));
        }
        if self.upstream.is_overridden() {
            // They may hold a token. Pasted without them, the command must fail.
            kubectl += " THE_SAME_CONNECTION_FLAGS";
        } else if let Some(context) = self.upstream.whereabouts().context {
            kubectl += &format!(" --context {}", quoted(&context));
        }
        let mut namespaces = Vec::from_iter(self.created.iter().map(|it| it.namespace.as_str()));
        namespaces.dedup();
        format!(
            "for n in {}; do {kubectl} -n $n delete configmap --ignore-not-found {}; done",
            namespaces.join(" "),
            self.names.join(" "),
        )
    }
}

impl Created {
    fn path(&self) -> String {
        format!("{}/{}", collection(&self.namespace), self.name)
    }

    fn error(&self, verb: &str, Status { message, .. }: &Status) -> anyhow::Error {
        anyhow!("cannot {verb} {}/{}: {message}", self.namespace, self.name)
    }

    async fn delete(&self, upstream: &Upstream) -> anyhow::Result<()> {
        let (path, options) = (self.path(), json!({"preconditions": {"uid": self.uid}}));
        let (mut backoff, mut tries) = (Backoff::default(), 0);
        loop {
            tries += 1;
            let status = match api::send(upstream, Method::DELETE, &path, Some(&options)).await {
                // A conflict means that someone else's object has taken the name.
                Ok(
                    Ok(_)
                    | Err(Status {
                        code: 404 | 409, ..
                    }),
                ) => return Ok(()),
                Ok(Err(status)) => status,
                Err(error) => Status::unavailable(error.to_string()),
            };
            if tries == DELETE_TRIES || !matches!(status.code, 429 | 500..) {
                return Err(self.error("delete", &status));
            }
            sleep(backoff.next(status.retry_after)).await;
        }
    }
}
