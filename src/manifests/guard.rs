//! The ValidatingAdmissionPolicy that guards an install's webhook configurations, CRDs and
//! APIServices. RBAC limits objects and not fields, so without it an operator could remove its own
//! namespace selector.
//!
//! The policy names accounts. That holds because these rights count only at cluster scope, where
//! an account can make no binding, and so cannot pass them on.

use aws_lc_rs::digest;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    document::{Document, has, items, texts},
    install::{self, HOME_LABEL, Install, is_own_label},
    kinds::{ADMISSION, CA_BUNDLE_KINDS},
    promise::holds_ca_bundles,
    rbac::{Grantee, Right, Target},
};

const KIND: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";

/// All that the policy is made from.
pub struct Guard {
    pub home: String,
    /// The guarded objects' names, by resource.
    pub objects: Vec<(Target, Vec<String>)>,
    /// The user names of the accounts that may update them.
    pub writers: Vec<String>,
    /// The labels whose requirements must stay in a webhook's `namespaceSelector`.
    pub keys: Vec<String>,
    /// What a webhook's rules may name, as `group/resource`.
    pub resources: Vec<String>,
}

impl Guard {
    /// The policy and its binding, if there is anything to guard.
    pub fn documents(&self, install: &Install) -> Vec<Document> {
        if self.objects.is_empty() {
            return Vec::new();
        }
        let name = format!("nsmux.{}.{}.{}", install.name, install.home, self.hash());
        let object = |kind| Document::new(&format!("{ADMISSION}/v1"), kind, json!({"name": name}));
        vec![
            object(KIND).with("spec", self.spec()),
            object(BINDING).with("spec", binding_spec(&name)),
        ]
    }

    /// What `policy` was made from, and its binding, if both are exactly what nsmux would make.
    pub fn read<'a>(policy: &Document, all: &'a [Document]) -> Option<(Self, &'a Document)> {
        let only = |kind| {
            let mut namesakes =
                (all.iter()).filter(|it| it.is(ADMISSION, kind) && it.name() == policy.name());
            namesakes
                .next()
                .filter(|it| namesakes.next().is_none() && is_bare(it))
        };
        only(KIND).filter(|only| std::ptr::eq(*only, policy))?;
        let binding = only(BINDING)?;
        let rules = items(policy.get(&["spec", "matchConstraints", "resourceRules"])).iter();
        let objects = rules.map(|rule| {
            let [group, plural] = ["apiGroups", "resources"].map(|key| texts(rule.get(key)).next());
            let names = Vec::from_iter(texts(rule.get("resourceNames")).map(String::from));
            let target = Target::resource(group?, plural?);
            (holds_ca_bundles(&target) && !names.is_empty()).then_some((target, names))
        });
        let guard = Self {
            home: constant(policy, "home")?,
            objects: objects.collect::<Option<_>>()?,
            writers: constant(policy, "writers").unwrap_or_default(),
            keys: constant(policy, "keys").unwrap_or_default(),
            resources: constant(policy, "resources").unwrap_or_default(),
        };
        let is_exact = policy.get(&["spec"]) == Some(&guard.spec())
            && binding.get(&["spec"]) == Some(&binding_spec(policy.name()))
            && policy.name().starts_with("nsmux.")
            && policy.name().ends_with(&guard.hash())
            && !guard.objects.is_empty();
        is_exact.then_some((guard, binding))
    }

    /// Whether it limits every use that an account can make of a right.
    pub fn covers(&self, subject: &Grantee, right: &Right) -> bool {
        matches!(subject, Grantee::Account { .. })
            && self.writers.contains(&subject.user_name())
            && self.objects.iter().any(|(target, names)| {
                *target == right.target && right.names.iter().all(|name| names.contains(name))
            })
    }

    /// It ends the name, so that no later file can replace a guard on which an earlier one's rights rely.
    fn hash(&self) -> String {
        let spec = self.spec().to_string();
        install::hex(&digest::digest(&digest::SHA256, spec.as_bytes()), 20)
    }

    fn spec(&self) -> Value {
        let rules = self.objects.iter().map(|(target, names)| {
            let (group, plural, _) = target.parts().unwrap_or_default();
            json!({
                "apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"],
                "resources": [plural], "resourceNames": names,
            })
        });
        let home_of = |object| format!("{object}.metadata.?labels[?'{HOME_LABEL}'].orValue('')");
        let home = &self.home;
        // Strings and lists in JSON are the same in CEL.
        let mut variables = vec![
            ("home", json!(home).to_string()),
            (
                "isOurs",
                format!("{} == variables.home", home_of("oldObject")),
            ),
        ];
        let mut validations = vec![(
            format!(
                "!variables.isOurs || {} == variables.home",
                home_of("object")
            ),
            format!("this belongs to the install in {home}; only one tenant can have it"),
        )];
        if !self.writers.is_empty() {
            variables.extend([
                ("writers", json!(self.writers).to_string()),
                ("keys", json!(self.keys).to_string()),
                ("resources", json!(self.resources).to_string()),
                ("new", "dyn(object)".into()),
                ("old", "dyn(oldObject)".into()),
            ]);
            validations.extend(invariants().map(|(holds, message)| {
                let expression =
                    format!("!(request.userInfo.username in variables.writers) || {holds}");
                (expression, message.into())
            }));
        }
        let variable = |(name, expression)| json!({"name": name, "expression": expression});
        let validation = |(expression, message)| json!({"expression": expression, "message": message, "reason": "Forbidden"});
        json!({
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": Vec::from_iter(rules)},
            "variables": Vec::from_iter(variables.into_iter().map(variable)),
            "validations": Vec::from_iter(validations.into_iter().map(validation)),
        })
    }
}

/// The resources whose objects a guard can cover.
pub fn guarded_resources() -> [Target; 4] {
    CA_BUNDLE_KINDS.map(|(group, plural)| Target::resource(group, plural))
}

/// Whether this looks like a guard or its binding.
pub fn has_guards_name(document: &Document) -> bool {
    (document.is(ADMISSION, KIND) || document.is(ADMISSION, BINDING))
        && document.name().starts_with("nsmux.")
}

fn binding_spec(policy: &str) -> Value {
    json!({"policyName": policy, "validationActions": ["Deny"]})
}

/// An owner or an annotation could have the object deleted again, or never applied.
fn is_bare(document: &Document) -> bool {
    let keys = |path: &[&str]| {
        let fields = document.get(path).and_then(Value::as_object);
        Vec::from_iter(fields.into_iter().flat_map(|fields| fields.keys().cloned()))
    };
    document.text(&["apiVersion"]) == Some("admissionregistration.k8s.io/v1")
        && document.object().len() == ["apiVersion", "kind", "metadata", "spec"].len()
        && (keys(&["metadata"]).iter())
            .all(|key| matches!(&**key, "name" | "labels" | "annotations"))
        && (keys(&["metadata", "annotations"]).iter()).all(|key| is_own_label(key))
}

fn constant<T: DeserializeOwned>(policy: &Document, name: &str) -> Option<T> {
    let mut variables = items(policy.get(&["spec", "variables"])).iter();
    let variable = variables.find(|variable| has(variable, "name", name))?;
    serde_json::from_str(variable.get("expression")?.as_str()?).ok()
}

/// What must hold after an update by the operator, each with the message if it does not.
fn invariants() -> [(String, &'static str); 8] {
    let (new, old) = ("variables.new", "variables.old");
    let (metadata, old_metadata) = (format!("{new}.metadata"), format!("{old}.metadata"));
    let (spec, old_spec) = (format!("{new}.spec"), format!("{old}.spec"));
    let webhooks = |object| format!("{object}.?webhooks.orValue([])");
    let owners = |metadata| format!("{metadata}.?ownerReferences.orValue([])");
    let required = |webhook| format!("{webhook}.?namespaceSelector.?matchExpressions.orValue([])");
    // Each webhook `w` beside the one of its name, `o`, from before.
    let each = |holds: String| {
        let (new, old) = (webhooks(new), webhooks(old));
        format!("{new}.all(w, {old}.exists(o, o.name == w.name && {holds}))")
    };
    let client = |new: &str, old: &str| same_down_to(new, old, &["service", "path"], &["caBundle"]);
    let conversion = |spec| format!("{spec}.conversion.webhook.clientConfig");
    [
        (
            "variables.isOurs".into(),
            "this belongs to another install than the account's",
        ),
        (
            // The API server keeps the first two itself.
            same_but(
                &metadata,
                &old_metadata,
                &["managedFields", "generation", "ownerReferences"],
            ),
            "this account may not change the metadata",
        ),
        (
            format!(
                "{0} == {1} || has({new}.webhooks) && {0}.all(r, r.apiVersion == 'v1' && \
                 r.kind == 'Namespace' && r.name == request.userInfo.username.split(':')[2])",
                owners(&metadata),
                owners(&old_metadata),
            ),
            "only a webhook configuration may get an owner, and only the account's Namespace",
        ),
        (
            each(format!(
                "{}.all(e, !(e.key in variables.keys) || e in {})",
                required("o"),
                required("w")
            )),
            "this account may not add a webhook, or widen its namespaceSelector beyond the tenant",
        ),
        (
            each(client("w.clientConfig", "o.clientConfig")),
            "of a webhook's clientConfig, this account may change only caBundle and service.path",
        ),
        (
            format!(
                "{}.all(w, w.?rules.orValue([]).all(r, r.apiGroups.all(g, r.resources.all(s, \
                 g + '/' + s in variables.resources))))",
                webhooks(new)
            ),
            "a webhook's rules may name only the resources that this policy lists",
        ),
        (
            format!(
                "request.kind.kind != 'APIService' || {}",
                same_but(&spec, &old_spec, &["caBundle"])
            ),
            "of an APIService, this account may change only caBundle",
        ),
        (
            format!(
                "request.kind.kind != 'CustomResourceDefinition' || {} && \
                 (!has({spec}.conversion.webhook) || has({old_spec}.conversion.webhook) && {})",
                same_down_to(
                    &spec,
                    &old_spec,
                    &["conversion", "webhook", "clientConfig"],
                    &[]
                ),
                client(&conversion(&spec), &conversion(&old_spec)),
            ),
            "of a CRD, this account may change only its conversion's caBundle and service.path",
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

/// Two mappings are equal but for the value at the end of a path, and for some keys of their own.
fn same_down_to(new: &str, old: &str, path: &[&str], keys: &[&str]) -> String {
    match path {
        [key, rest @ ..] if !rest.is_empty() => {
            let (inner_new, inner_old) = (format!("{new}.{key}"), format!("{old}.{key}"));
            format!(
                "{} && has({inner_new}) == has({inner_old}) && (!has({inner_new}) || {})",
                same_but(new, old, &[&[*key], keys].concat()),
                same_down_to(&inner_new, &inner_old, rest, &[])
            )
        }
        last => same_but(new, old, &[last, keys].concat()),
    }
}
