//! The ValidatingAdmissionPolicy that guards an install's webhook configurations, CRDs and
//! APIServices. RBAC limits objects and not fields, so without it an operator could remove its own
//! namespace selector.

use serde_json::{Value, json};

use super::{
    document::Document,
    install::{HOME_LABEL, Install},
    kinds::Kinds,
    rbac::{ADMISSION, CA_BUNDLE_KINDS, Grantee},
    webhooks,
};

const KIND: &str = "ValidatingAdmissionPolicy";

/// Whether this is the policy that `guard` makes, or its binding.
pub fn is_guard(document: &Document) -> bool {
    document.group() == ADMISSION
        && document.kind().starts_with(KIND)
        && document.name().starts_with("nsmux.")
        && document.label(HOME_LABEL).is_some()
}

/// The policy and its binding, if there is anything to guard. `writers` are the accounts that may
/// update the install's own objects.
pub fn guard(
    documents: &[Document],
    writers: &[&Grantee],
    install: &Install,
    kinds: &Kinds,
) -> anyhow::Result<Vec<Document>> {
    let mut rules = Vec::new();
    for (group, plural) in CA_BUNDLE_KINDS {
        let kind = kinds.by_plural(group, plural).kind;
        let names: Vec<&str> = (documents.iter())
            .filter(|one| one.is(group, &kind))
            .filter(|one| !writers.is_empty() || webhooks::is_contested(one))
            .map(Document::name)
            .collect();
        if !names.is_empty() {
            rules.push(json!({
                "apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"],
                "resources": [plural], "resourceNames": names,
            }));
        }
    }
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let name = format!("nsmux.{}.{}", install.name, install.home);
    let object = |kind| Document::new(&format!("{ADMISSION}/v1"), kind, json!({"name": name}));
    let mut guard = vec![
        object(KIND).with("spec", spec(rules, writers, &install.home)),
        object("ValidatingAdmissionPolicyBinding").with(
            "spec",
            json!({"policyName": name, "validationActions": ["Deny"]}),
        ),
    ];
    guard.iter_mut().try_for_each(|one| install.claim(one))?;
    Ok(guard)
}

fn spec(rules: Vec<Value>, writers: &[&Grantee], home: &str) -> Value {
    let home_of = |object| format!("{object}.metadata.?labels[?'{HOME_LABEL}'].orValue('')");
    let variable = |name, expression: String| json!({"name": name, "expression": expression});
    let validation = |expression: String, message: String| json!({"expression": expression, "message": message, "reason": "Forbidden"});
    // A string in JSON is one in CEL too.
    let ours = json!(home);
    let mut variables = vec![variable("owner", home_of("oldObject"))];
    let mut validations = vec![validation(
        format!(
            "variables.owner != {ours} || {} == {ours}",
            home_of("object")
        ),
        format!("this belongs to the install in {home}; only one tenant can have it"),
    )];
    if !writers.is_empty() {
        let users: Vec<String> = writers.iter().map(|one| one.user_name()).collect();
        let is_writer = format!("request.userInfo.username in {}", json!(users));
        variables.extend([
            variable("isOperator", is_writer),
            variable("new", "dyn(object)".into()),
            variable("old", "dyn(oldObject)".into()),
        ]);
        validations.push(validation(
            format!("!variables.isOperator || variables.owner in ['', {ours}]"),
            format!("this belongs to another install than the one in {home}"),
        ));
        validations.extend(only_ca_bundle().map(|unchanged| {
            validation(
                format!("!variables.isOperator || {unchanged}"),
                "this account may change only caBundle".into(),
            )
        }));
    }
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules},
        "variables": variables,
        "validations": validations,
    })
}

/// Conditions that hold together if nothing but a `caBundle` has changed.
fn only_ca_bundle() -> [String; 4] {
    let (new, old) = ("variables.new", "variables.old");
    let both = |field| (format!("{new}.{field}"), format!("{old}.{field}"));
    let (metadata, spec) = (both("metadata"), both("spec"));
    let webhooks = |object| format!("{object}.?webhooks.orValue([])");
    let names = |object| format!("{}.map(w, w.name)", webhooks(object));
    let conversion = ["conversion", "webhook", "clientConfig", "caBundle"];
    [
        // The API server keeps these two itself.
        same_but(&metadata.0, &metadata.1, &["managedFields", "generation"]),
        format!(
            "{} == {} && {}.all(w, {}.exists(o, o.name == w.name && {}))",
            names(new),
            names(old),
            webhooks(new),
            webhooks(old),
            same_down_to("w", "o", &["clientConfig", "caBundle"]),
        ),
        format!(
            "request.kind.kind != 'APIService' || {}",
            same_down_to(&spec.0, &spec.1, &["caBundle"])
        ),
        format!(
            "request.kind.kind != 'CustomResourceDefinition' || {}",
            same_down_to(&spec.0, &spec.1, &conversion)
        ),
    ]
}

/// Two mappings are equal but for these keys. Fields that Kubernetes adds later are covered too.
fn same_but(new: &str, old: &str, keys: &[&str]) -> String {
    let keys = format!("['{}']", keys.join("', '"));
    format!(
        "{new}.all(k, k in {keys} || k in {old} && {new}[k] == {old}[k]) && \
         {old}.all(k, k in {keys} || k in {new})"
    )
}

/// Two mappings are equal but for the value at the end of a path.
fn same_down_to(new: &str, old: &str, path: &[&str]) -> String {
    match path {
        [key, rest @ ..] if !rest.is_empty() => {
            let (inner_new, inner_old) = (format!("{new}.{key}"), format!("{old}.{key}"));
            format!(
                "{} && has({inner_new}) == has({inner_old}) && (!has({inner_new}) || {})",
                same_but(new, old, &[key]),
                same_down_to(&inner_new, &inner_old, rest)
            )
        }
        last => same_but(new, old, last),
    }
}
