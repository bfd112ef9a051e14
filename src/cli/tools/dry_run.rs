//! `nsmux check FILE...`: tries manifests as the caller, and changes nothing.

use std::{process::ExitCode, sync::Arc};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    api,
    input::Manifests,
    output::{self, Format},
    ownership::{self, Ownership},
};
use crate::{
    manifests::{self, Document},
    upstream::{Discovery, Upstream},
    wire::{Resource, Status},
};

const PARALLEL_TRIALS: usize = 8;
const DRY_RUN: &str = "dryRun=All&fieldValidation=Strict&fieldManager=kubectl";

#[derive(Serialize)]
struct Findings {
    allowed: bool,
    objects: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    kind: String,
    /// Empty at cluster scope.
    namespace: String,
    name: String,
    #[serde(flatten)]
    verdict: Verdict,
}

#[derive(Serialize)]
#[serde(tag = "result", content = "reason", rename_all = "lowercase")]
enum Verdict {
    Accepted,
    Refused(String),
    /// The caller may create it, but it needs another object of the input to exist first.
    Untried(String),
}

struct Trial<'a> {
    upstream: &'a Upstream,
    resources: &'a [Arc<Resource>],
    input: &'a [Document],
    ownership: Ownership<'a>,
    /// For objects that name none.
    namespace: &'a str,
}

pub async fn run(
    manifests: &Manifests,
    upstream: &Upstream,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let input = manifests.read()?;
    let resources = &Discovery::new(upstream.clone()).all().await?;
    let trial = Trial {
        upstream,
        resources,
        ownership: Ownership::new(upstream, resources, &input).await?,
        input: &input,
        namespace: (manifests.namespace.as_deref()).unwrap_or(upstream.namespace()),
    };
    let objects: Vec<Row> = stream::iter(&input)
        .map(|document| trial.row(document))
        .buffered(PARALLEL_TRIALS)
        .try_collect()
        .await?;
    let findings = Findings {
        allowed: !objects
            .iter()
            .any(|row| matches!(row.verdict, Verdict::Refused(_))),
        objects,
    };
    match format {
        Format::Json => output::print_json(&findings)?,
        Format::Table => output::print(findings.text(&input))?,
    }
    Ok(u8::from(!findings.allowed).into())
}

impl Trial<'_> {
    async fn row(&self, document: &Document) -> anyhow::Result<Row> {
        let resource = self.resources.iter().find(|known| {
            known.kind == document.kind()
                && document.text(&["apiVersion"]) == Some(&known.api_version())
        });
        let namespace = match resource {
            Some(resource) if !resource.namespaced => "",
            _ => document.namespace().unwrap_or(self.namespace),
        };
        let verdict = match resource {
            Some(resource) => self.apply(document, resource, namespace).await,
            None => self.of_unknown_kind(document, namespace).await,
        };
        Ok(Row {
            kind: document.kind().into(),
            namespace: namespace.into(),
            name: document.name().into(),
            verdict: verdict.with_context(|| format!("cannot try {document}"))?,
        })
    }

    /// As `kubectl apply` does: reads the object, then creates or patches it.
    async fn apply(
        &self,
        document: &Document,
        resource: &Resource,
        namespace: &str,
    ) -> anyhow::Result<Verdict> {
        let Some(name) = document.text(&["metadata", "name"]) else {
            return Ok(Verdict::Refused("kubectl apply needs metadata.name".into()));
        };
        let collection = collection(resource, namespace);
        let path = format!("{collection}/{}", segment(name));
        let present = api::send(self.upstream, Method::GET, &path, None).await?;
        let is_shared = namespace.is_empty() || namespace.starts_with("kube-");
        if let Some(why) = (self.ownership).objection(document, present.as_ref().ok(), is_shared) {
            return Ok(Verdict::Refused(why));
        }
        let (method, path) = match present {
            Ok(_) => (Method::PATCH, format!("{path}?{DRY_RUN}&force=true")),
            Err(status) if status.code == 404 => (Method::POST, format!("{collection}?{DRY_RUN}")),
            Err(status) => return Ok(self.judge(&status, document)),
        };
        let object = Value::from(document.object().clone());
        match api::send(self.upstream, method, &path, Some(&object)).await? {
            Ok(_) if document.kind() == "Pod" => Ok(Verdict::Accepted),
            Ok(_) => self.start_pod(document, namespace).await,
            Err(status) if document.kind() == "Pod" && lacks_account(&status) => {
                self.start_pod(document, namespace).await
            }
            Err(status) => Ok(self.judge(&status, document)),
        }
    }

    /// Quotas and Pod Security refuse a workload's pods, long after the workload was accepted.
    async fn start_pod(&self, workload: &Document, namespace: &str) -> anyhow::Result<Verdict> {
        let Some(mut pod) = manifests::sample_pod(workload) else {
            return Ok(Verdict::Accepted);
        };
        if !self.may_create("", "pods", namespace).await? {
            return Ok(Verdict::Untried("you may not create pods yourself".into()));
        }
        let path = format!("/api/v1/namespaces/{}/pods?{DRY_RUN}", segment(namespace));
        let mut outcome = api::send(self.upstream, Method::POST, &path, Some(&pod)).await?;
        if let Some(account) = pod.pointer_mut("/spec/serviceAccountName")
            && outcome.as_ref().is_err_and(lacks_account)
            && (account == "default"
                || self.creates("ServiceAccount", account.as_str(), Some(namespace)))
        {
            *account = "default".into();
            outcome = api::send(self.upstream, Method::POST, &path, Some(&pod)).await?;
            if outcome.as_ref().is_err_and(lacks_account) {
                return Ok(Verdict::Untried("its account does not exist yet".into()));
            }
        }
        Ok(
            match outcome.map_err(|status| self.judge(&status, workload)) {
                Ok(_) => Verdict::Accepted,
                Err(Verdict::Refused(why)) => Verdict::Refused(format!("its pod: {why}")),
                Err(verdict) => verdict,
            },
        )
    }

    /// A dry run stores nothing, so an object is refused for want of one that comes before it.
    fn judge(&self, status: &Status, document: &Document) -> Verdict {
        let namespace = document.namespace().unwrap_or(self.namespace);
        let role_kind = document.text(&["roleRef", "kind"]).unwrap_or_default();
        let role = document.text(&["roleRef", "name"]);
        let class = manifests::sample_pod(document)
            .and_then(|pod| Some(pod.pointer("/spec/priorityClassName")?.as_str()?.to_owned()));
        let awaited = match status.code {
            404 if self.creates("Namespace", Some(namespace), None) => "Namespace",
            404 if self.creates(role_kind, role, (role_kind == "Role").then_some(namespace)) => {
                role_kind
            }
            403 if status.message.contains("no PriorityClass")
                && self.creates("PriorityClass", class.as_deref(), None) =>
            {
                "PriorityClass"
            }
            _ => return Verdict::Refused(status.message.clone()),
        };
        Verdict::Untried(format!("its {awaited} does not exist yet"))
    }

    fn creates(&self, kind: &str, name: Option<&str>, namespace: Option<&str>) -> bool {
        self.input.iter().any(|other| {
            (other.kind(), Some(other.name())) == (kind, name)
                && namespace
                    .is_none_or(|wanted| wanted == other.namespace().unwrap_or(self.namespace))
        })
    }

    async fn of_unknown_kind(
        &self,
        document: &Document,
        namespace: &str,
    ) -> anyhow::Result<Verdict> {
        let definition = self.input.iter().find(|other| {
            manifests::is_definition(other)
                && other.text(&["spec", "group"]) == Some(document.group())
                && other.text(&["spec", "names", "kind"]) == Some(document.kind())
        });
        let Some(definition) = definition else {
            let version = document.text(&["apiVersion"]).unwrap_or_default();
            return Ok(Verdict::Refused(format!(
                "the cluster has no such kind in {version}"
            )));
        };
        let plural = definition
            .text(&["spec", "names", "plural"])
            .unwrap_or_default();
        let is_namespaced = definition.text(&["spec", "scope"]) != Some("Cluster");
        let namespace = if is_namespaced { namespace } else { "" };
        Ok(
            if self.may_create(document.group(), plural, namespace).await? {
                Verdict::Untried("its CRD does not exist yet".into())
            } else {
                Verdict::Refused(format!("you may not create {}", definition.name()))
            },
        )
    }

    async fn may_create(&self, group: &str, plural: &str, namespace: &str) -> anyhow::Result<bool> {
        let attributes =
            json!({"namespace": namespace, "group": group, "resource": plural, "verb": "create"});
        Ok(self.upstream.may(attributes).await?)
    }
}

fn lacks_account(status: &Status) -> bool {
    status.message.contains("error looking up service account")
}

fn collection(resource: &Resource, namespace: &str) -> String {
    let root = if resource.group.is_empty() {
        "api"
    } else {
        "apis"
    };
    let scope = match namespace {
        "" => String::new(),
        namespace => format!("/namespaces/{}", segment(namespace)),
    };
    format!(
        "/{root}/{}{scope}/{}",
        resource.api_version(),
        resource.plural
    )
}

fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

impl Findings {
    fn text(&self, input: &[Document]) -> String {
        let mut text = String::new();
        let (mut refused, mut untried) = (0, 0);
        for row in &self.objects {
            match &row.verdict {
                Verdict::Accepted => {}
                Verdict::Untried(_) => untried += 1,
                Verdict::Refused(why) => {
                    refused += 1;
                    let slash = if row.namespace.is_empty() { "" } else { "/" };
                    // The refusal of a Role goes on to list each rule that the caller lacks.
                    let why = why.replace('\n', "\n  ");
                    text += &format!("{} {}{slash}{}: {why}\n", row.kind, row.namespace, row.name);
                }
            }
        }
        text += &format!(
            "{refused} of {} objects would be refused.",
            self.objects.len()
        );
        if untried > 0 {
            text += &format!(" {untried} could be tried only in part; -o json says why.");
        }
        let refused_with = |words: &'static str| {
            let rows = self.objects.iter().zip(input);
            rows.filter(move |(row, _)| matches!(&row.verdict, Verdict::Refused(why) if why.contains(words)))
        };
        let unowned = refused_with(ownership::UNOWNED).map(|(_, document)| document);
        text += &ownership::advice(&Vec::from_iter(unowned));
        let is_for_admin = |row: &Row| row.namespace.is_empty() || row.kind.starts_with("Role");
        if refused_with("forbidden").any(|(row, _)| is_for_admin(row)) {
            text += "\nnsmux inject --admin-output FILE leaves Roles and cluster-scoped objects to an administrator.";
        }
        text + "\n"
    }
}
