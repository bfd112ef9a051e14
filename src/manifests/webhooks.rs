//! Holds an install's webhooks to the tenant's namespaces, and to what the tenant may write.

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    document::{Document, Mapping, items, list, mapping},
    gate::Gate,
    install::Install,
    kinds::{self, ADMISSION, Kinds, is_webhook_configuration},
    promise::Excess,
    rbac::{self, Rights, RoleIndex, Target},
    tenancy::Tenancy,
};

/// Of one rule. Each is judged alone.
const MAX_RESOURCES: usize = 10_000;

/// The resources that one of a webhook's rules names.
pub fn targets(rule: &Value) -> Result<Vec<Target>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Rule {
        api_groups: Option<Vec<String>>,
        resources: Option<Vec<String>>,
    }
    let rule = Rule::deserialize(rule).map_err(|why| format!("a webhook's rule: {why}"))?;
    let [groups, resources] = [rule.api_groups, rule.resources].map(Option::unwrap_or_default);
    if groups.len().saturating_mul(resources.len()) > MAX_RESOURCES {
        return Err(format!(
            "a webhook's rule names more than {MAX_RESOURCES} resources"
        ));
    }
    let of_group = |group| resources.iter().map(move |it| Target::resource(group, it));
    Ok(groups
        .iter()
        .map(String::as_str)
        .flat_map(of_group)
        .collect())
}

/// Gives a name that is the tenant's alone to each configuration that no program looks up by name.
/// Returns what to tell the user.
pub fn rename(
    documents: &mut [Document],
    install: &Install,
    kinds: &Kinds,
) -> anyhow::Result<Vec<String>> {
    let (mut held, roles) = (Rights::default(), RoleIndex::new(documents));
    for binding in (documents.iter()).filter(|one| one.is(rbac::GROUP, "ClusterRoleBinding")) {
        held.extend(roles.rights_of(binding)?.iter().cloned());
    }
    let mut renamed = Vec::new();
    for document in (documents.iter_mut()).filter(|one| is_webhook_configuration(one)) {
        if !is_read_by_name(document, &held, kinds) {
            renamed.extend(install.rename(document)?);
        }
    }
    Ok(renamed)
}

/// Narrows a webhook configuration, or the binding of an admission policy. Leaves others alone.
pub fn narrow(document: &mut Document, gate: &mut Gate) -> anyhow::Result<()> {
    let (tenancy, original) = (gate.promise.tenancy, document.clone());
    let narrowed = if is_webhook_configuration(document) {
        list(document.edit(), "webhooks").and_then(|webhooks| {
            webhooks
                .retain(|it| gate.admits(gate.promise.webhook_server(&original, it), &original));
            for webhook in webhooks.iter_mut().filter_map(Value::as_object_mut) {
                require(webhook, tenancy)?;
                narrow_rules(webhook, &original, gate)?;
            }
            Ok(())
        })
    } else if document.group() == ADMISSION && document.kind().ends_with("PolicyBinding") {
        mapping(document.edit(), &["spec", "matchResources"]).and_then(|it| require(it, tenancy))
    } else {
        Ok(())
    };
    narrowed.map_err(|why| original.error(why))
}

/// A selector's expressions must all hold, so this can only narrow it.
fn require(parent: &mut Mapping, tenancy: &Tenancy) -> Result<(), String> {
    let required = list(mapping(parent, &["namespaceSelector"])?, "matchExpressions")?;
    for expression in tenancy.expressions() {
        if !required.contains(&expression) {
            required.push(expression);
        }
    }
    Ok(())
}

fn narrow_rules(webhook: &mut Mapping, asker: &Document, gate: &mut Gate) -> Result<(), String> {
    let mut rules = Vec::new();
    for rule in items(webhook.get("rules")) {
        let (asked, mut kept) = (targets(rule)?, IndexSet::new());
        for target in &asked {
            let excess = gate.promise.webhook_resource(target);
            if gate.passes(excess.clone()) {
                kept.insert(target.clone());
            } else if target.to_string().contains('*') {
                let allows = format!("have a webhook for what else the wildcard {target} covers");
                gate.withhold(Excess::unbounded(allows), asker);
                let allowed = allowed_resources(gate).into_iter();
                kept.extend(allowed.filter(|it| matches(target, it)));
            } else {
                gate.admits(excess, asker);
            }
        }
        if kept.iter().eq(&asked) {
            rules.push(rule.clone());
            continue;
        }
        let mut by_group: IndexMap<String, Vec<String>> = IndexMap::new();
        for target in kept {
            if let Target::Resource { group, resource } = target {
                by_group.entry(group).or_default().push(resource);
            }
        }
        for (group, resources) in by_group {
            let mut narrowed = rule.as_object().cloned().unwrap_or_default();
            narrowed.insert("apiGroups".into(), json!([group]));
            narrowed.insert("resources".into(), json!(resources));
            rules.push(narrowed.into());
        }
    }
    // A webhook that registers itself comes without rules, and an apply must not wipe its own.
    if let Some(present) = webhook.get_mut("rules").filter(|rules| rules.is_array()) {
        *present = rules.into();
    }
    Ok(())
}

/// Unlike in RBAC, `*` leaves out subresources, and `pods/*` takes in `pods`.
fn matches(pattern: &Target, resource: &Target) -> bool {
    let parts = |target: &Target| {
        target
            .parts()
            .map(|it| [it.0, it.1, it.2].map(String::from))
    };
    let pairs = parts(pattern)
        .into_iter()
        .flatten()
        .zip(parts(resource).into_iter().flatten());
    Vec::from_iter(pairs)
        .iter()
        .all(|(pattern, part)| pattern == "*" || pattern == part)
}

/// Every resource that a webhook's rules may name.
fn allowed_resources(gate: &Gate) -> Vec<Target> {
    let mut known = gate.covered_by(&Target::resource("*", "*"));
    known.retain(|it| {
        it.parts()
            .is_some_and(|(.., subresource)| subresource != "finalizers")
            && gate.passes(gate.promise.webhook_resource(it))
    });
    known
}

/// The same as the guard lists them, for the webhooks that write their own rules. `shipped` are
/// the narrowed documents.
pub fn resources_for_guard(gate: &Gate, shipped: &[Document]) -> Vec<String> {
    let mut all = IndexSet::<Target>::from_iter(allowed_resources(gate));
    let with_parts = all.iter().filter_map(|target| {
        let (group, plural, _) = target.parts()?;
        Some(Target::resource(group, &format!("{plural}/*")))
    });
    let with_parts = with_parts.filter(|it| gate.promise.webhook_resource(it).is_none());
    all.extend(Vec::from_iter(with_parts));
    let configurations = shipped.iter().filter(|one| is_webhook_configuration(one));
    let webhooks = configurations.flat_map(|one| items(one.get(&["webhooks"])));
    let rules = webhooks.flat_map(|webhook| items(webhook.get("rules")));
    all.extend(rules.flat_map(targets).flatten());
    let name = |target| match target {
        Target::Resource { group, resource } => Some(format!("{group}/{resource}")),
        _ => None,
    };
    all.into_iter().filter_map(name).collect()
}

/// Whether a program of the install may look for the object under the name that its vendor gave.
fn is_read_by_name(document: &Document, held: &Rights, kinds: &Kinds) -> bool {
    let Some(kind) = kinds.of(document) else {
        return false;
    };
    let target = Target::resource(&kind.group, &kind.plural);
    let annotations = document
        .get(&["metadata", "annotations"])
        .and_then(Value::as_object);
    let mut keys = annotations.into_iter().flat_map(Mapping::keys);
    let is_found_by_annotation = keys.any(|key| key.starts_with("cert-manager.io/inject-"));
    let of_all = held.filtered(|right| right.names.is_empty());
    let names_it = |right: &rbac::Right| right.names.iter().any(|name| name == document.name());
    (held.iter()).any(|right| right.target.covers(&target) && names_it(right))
        || (of_all.allow(&["get", "update", "patch"], &target)
            && !(is_found_by_annotation && of_all.allow(&["list", "watch"], &target)))
}

/// Whether the object has one name for all tenants, though it points at this one's pods.
pub fn is_contested(document: &Document) -> bool {
    (is_webhook_configuration(document) && !Install::is_renamed(document))
        || kinds::is_api_service(document)
        || kinds::converts(document)
}
