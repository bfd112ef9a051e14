//! Keeps an install's webhooks and admission policies to the tenant's namespaces.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    document::{Document, Mapping, has, items, list, mapping, texts},
    install::{HOME_LABEL, Install},
    kinds::{Kinds, is_definition},
    rbac::{self, ADMISSION, Rights, audit},
};

/// The API server sets this on every namespace, and nobody can change it.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Narrows each. With `rename`, those that no program looks up by name get one that is the
/// tenant's alone, and are returned.
pub fn narrow(
    documents: &mut [Document],
    install: &Install,
    kinds: &Kinds,
    rename: bool,
) -> anyhow::Result<Vec<String>> {
    let (mut held, roles) = (Rights::default(), audit::Roles::new(documents));
    for binding in documents
        .iter()
        .filter(|one| one.is(rbac::GROUP, "ClusterRoleBinding"))
    {
        held.extend(roles.rights_of(binding)?.iter());
    }
    let within = within(install);
    let mut renamed = Vec::new();
    for document in documents
        .iter_mut()
        .filter(|one| !is_narrowed(one, install))
    {
        let narrowed = if is_configuration(document) {
            list(document.edit(), "webhooks").and_then(|webhooks| {
                let mut webhooks = webhooks.iter_mut().filter_map(Value::as_object_mut);
                webhooks.try_for_each(|webhook| require(webhook, &within))
            })
        } else if is_policy_binding(document) {
            mapping(document.edit(), &["spec", "matchResources"])
                .and_then(|resources| require(resources, &within))
        } else {
            if service_of(document).is_some() {
                install.claim(document)?;
            }
            continue;
        };
        narrowed.map_err(|why| document.error(why))?;
        if !rename || is_read_by_name(document, &held, kinds) {
            install.claim(document)?;
        } else {
            renamed.extend(install.rename(document)?);
        }
    }
    Ok(renamed)
}

fn within(install: &Install) -> Value {
    json!({"key": NAME_LABEL, "operator": "In", "values": install.namespaces})
}

/// Whether this is a webhook configuration or a policy's binding that `narrow` has been through.
pub fn is_narrowed(document: &Document, install: &Install) -> bool {
    let has_selector = |parent: &Value| {
        items(parent.pointer("/namespaceSelector/matchExpressions")).contains(&within(install))
    };
    if document.label(HOME_LABEL).is_none() {
        false
    } else if is_configuration(document) {
        items(document.get(&["webhooks"])).iter().all(has_selector)
    } else {
        is_policy_binding(document)
            && document
                .get(&["spec", "matchResources"])
                .is_some_and(has_selector)
    }
}

/// A selector's expressions must all hold, so this can only narrow it.
fn require(parent: &mut Mapping, expression: &Value) -> Result<(), String> {
    let selector = mapping(parent, &["namespaceSelector"])?;
    list(selector, "matchExpressions")?.push(expression.clone());
    Ok(())
}

/// Whether a program of the install may look for the object under the name that its vendor gave.
fn is_read_by_name(document: &Document, held: &Rights, kinds: &Kinds) -> bool {
    let Some(kind) = kinds.of(document) else {
        return false;
    };
    let annotations = document
        .get(&["metadata", "annotations"])
        .and_then(Value::as_object);
    let mut keys = annotations.into_iter().flat_map(Mapping::keys);
    let is_found_by_annotation = keys.any(|key| key.starts_with("cert-manager.io/inject-"));
    let mut rights = held
        .iter()
        .filter(|right| right.target.covers(&kind.group, &kind.plural));
    rights.any(|right| match right.names.as_slice() {
        [] if is_found_by_annotation && right.lists() => false,
        [] => ["get", "update", "patch"]
            .iter()
            .any(|verb| right.allows(verb)),
        names => names.iter().any(|name| name == document.name()),
    })
}

fn is_configuration(document: &Document) -> bool {
    document.group() == ADMISSION && document.kind().ends_with("WebhookConfiguration")
}

fn is_policy_binding(document: &Document) -> bool {
    document.group() == ADMISSION && document.kind().ends_with("AdmissionPolicyBinding")
}

/// Where an APIService or a CRD's conversion sends the API server.
fn service_of(document: &Document) -> Option<&Value> {
    if document.is("apiregistration.k8s.io", "APIService") {
        return document.get(&["spec", "service"]);
    }
    let converts = document.text(&["spec", "conversion", "strategy"]) == Some("Webhook");
    (document.get(&["spec", "conversion"])).filter(|_| converts && is_definition(document))
}

/// Whether the object has one name for all tenants, though it points at this one's pods.
pub fn is_contested(document: &Document) -> bool {
    (is_configuration(document) && !Install::is_renamed(document)) || service_of(document).is_some()
}

/// Says what takes effect in every namespace, whatever the selectors.
pub fn beyond<'a>(
    documents: impl Iterator<Item = &'a Document>,
    install: &Install,
    kinds: &Kinds,
) -> Vec<String> {
    let mut lines = Vec::new();
    for document in documents.filter(|one| kinds.is_cluster_scoped(one)) {
        let webhooks = items(document.get(&["webhooks"])).iter();
        let rules = (webhooks.flat_map(|webhook| items(webhook.get("rules")))).chain(items(
            document.get(&["spec", "matchConstraints", "resourceRules"]),
        ));
        let seen: IndexSet<String> = rules.flat_map(|rule| cluster_scoped(rule, kinds)).collect();
        let effect = if (is_configuration(document) || is_policy_binding(document))
            && !is_narrowed(document, install)
        {
            "is not narrowed, and applies to every tenant".into()
        } else if !seen.is_empty() {
            let seen = Vec::from_iter(seen).join(", ");
            format!("also applies to everybody's {seen}, which no namespace selector limits")
        } else if service_of(document).is_some() && is_definition(document) {
            "has a conversion webhook, which is sent every tenant's objects of that kind".into()
        } else if service_of(document).is_some() {
            "serves its API to every tenant; while its pods are down, no namespace can be deleted"
                .into()
        } else if document.is("", "Namespace") && !install.namespaces.contains(document.name()) {
            "is not the tenant's".into()
        } else if document.label("pod-security.kubernetes.io/enforce") == Some("privileged") {
            "allows privileged pods, which reach all that runs on their node".into()
        } else if is_default(document) {
            "becomes the default for every tenant".into()
        } else {
            continue;
        };
        lines.push(format!("{document} {effect}"));
    }
    lines
}

fn is_default(document: &Document) -> bool {
    let annotations = document
        .get(&["metadata", "annotations"])
        .and_then(Value::as_object);
    let marks =
        |(key, value): (&String, &Value)| key.ends_with("/is-default-class") && value == "true";
    annotations.into_iter().flatten().any(marks)
        || document.get(&["globalDefault"]) == Some(&Value::Bool(true))
}

/// The cluster-scoped kinds that a rule matches. A selector does apply to Namespaces themselves.
fn cluster_scoped(rule: &Value, kinds: &Kinds) -> Vec<String> {
    let mut seen = Vec::new();
    if has(rule, "scope", "Namespaced") {
        return seen;
    }
    for group in texts(rule.get("apiGroups")) {
        for resource in texts(rule.get("resources")) {
            let plural = resource.split('/').next().unwrap_or_default();
            if (group, plural) == ("*", "*") {
                seen.push("cluster-scoped objects".into());
            } else if !kinds.knows(group, plural) {
                seen.push(format!("{plural}.{group} (if cluster-scoped)"));
            } else {
                let matched = kinds.cluster_scoped_in(group).filter(|kind| {
                    (plural == "*" || plural == kind.plural) && kind.to_string() != "namespaces"
                });
                // A mere right, such as to approve for a signer, has no objects to admit.
                seen.extend(
                    matched
                        .filter(|kind| kind.plural != "signers")
                        .map(ToString::to_string),
                );
            }
        }
    }
    seen
}
