//! kustomize moves and renames objects before a function runs, and mends the references to them
//! only afterwards. Until then a binding may name an account that no longer exists. This mends the
//! references that matter to `inject`, by kustomize's rules.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    document::{Document, Mapping, has},
    rbac,
    workload::Workload,
};

/// The keys under which a pod names another object, with that object's kind.
const IN_A_POD: [(&str, &str); 4] = [
    ("configMap", "ConfigMap"),
    ("configMapKeyRef", "ConfigMap"),
    ("configMapRef", "ConfigMap"),
    ("secretRef", "Secret"),
];

pub fn follow(documents: &mut [Document]) -> anyhow::Result<()> {
    let renames = Renames::of(documents);
    for document in documents {
        let referrer = Referrer {
            renames: &renames,
            own: Identity::of(document),
        };
        if let Some(workload) = Workload::of(document) {
            *document = workload.edit(|pod| referrer.mend_pod(pod))?;
        } else if rbac::is_binding(document) {
            (referrer.mend_binding(document.edit())).map_err(|why| document.error(why))?;
        } else if document.group() == "admissionregistration.k8s.io" {
            (referrer.mend_webhooks(document.edit())).map_err(|why| document.error(why))?;
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Identity {
    name: String,
    namespace: Option<String>,
    first_namespace: String,
    /// The prefixes and suffixes of its name, which tell two copies of one base apart.
    affixes: [String; 2],
}

impl Identity {
    fn of(document: &Document) -> Self {
        let mut namespaces = history(document, "previousNamespaces").split(',');
        Self {
            name: document.name().into(),
            namespace: document.namespace().map(String::from),
            first_namespace: namespaces.next().unwrap_or_default().into(),
            affixes: ["prefixes", "suffixes"].map(|key| history(document, key).into()),
        }
    }
}

/// A list with commas, oldest first.
fn history<'a>(document: &'a Document, key: &str) -> &'a str {
    let key = format!("internal.config.kubernetes.io/{key}");
    (document.text(&["metadata", "annotations", &key])).unwrap_or_default()
}

/// The objects, by their kind and each name that they have had.
struct Renames(HashMap<(String, String), Vec<Identity>>);

impl Renames {
    fn of(documents: &[Document]) -> Self {
        let mut renames: HashMap<_, Vec<_>> = HashMap::new();
        for document in documents {
            let mut names: Vec<&str> = history(document, "previousNames").split(',').collect();
            names.sort_unstable();
            names.dedup();
            for name in names.into_iter().filter(|name| !name.is_empty()) {
                let key = (document.kind().to_owned(), name.to_owned());
                renames.entry(key).or_default().push(Identity::of(document));
            }
        }
        Self(renames)
    }
}

struct Referrer<'a> {
    renames: &'a Renames,
    own: Identity,
}

impl<'a> Referrer<'a> {
    fn mend_binding(&self, binding: &mut Mapping) -> Result<(), String> {
        if let Some(role) = binding.get_mut("roleRef") {
            let is_role = has(role, "kind", "Role");
            self.mend(if is_role { "Role" } else { "ClusterRole" }, role, "name")?;
        }
        let subjects = binding.get_mut("subjects").and_then(Value::as_array_mut);
        for subject in subjects.into_iter().flatten() {
            if has(subject, "kind", "ServiceAccount") {
                self.mend_with_namespace("ServiceAccount", subject)?;
            }
        }
        Ok(())
    }

    /// kustomize would miss these once the Roles have come into the Service's namespace.
    fn mend_webhooks(&self, configuration: &mut Mapping) -> Result<(), String> {
        let webhooks = configuration
            .get_mut("webhooks")
            .and_then(Value::as_array_mut);
        (webhooks.into_iter().flatten())
            .filter_map(|webhook| webhook.pointer_mut("/clientConfig/service"))
            .try_for_each(|service| self.mend_with_namespace("Service", service))
    }

    fn mend_with_namespace(&self, kind: &str, reference: &mut Value) -> Result<(), String> {
        let namespace = reference.get("namespace").and_then(Value::as_str);
        // A chart's objects may name no namespace until `inject` gives them one.
        let is_there = |one: &Identity| match (namespace, &one.namespace) {
            (Some(wanted), Some(current)) => wanted == current || wanted == one.first_namespace,
            _ => true,
        };
        let found = self.find(kind, reference.get("name"), is_there)?;
        if let (Some(found), Value::Object(reference)) = (found, reference) {
            reference.insert("name".into(), found.name.clone().into());
            reference.extend((found.namespace.clone()).map(|it| ("namespace".into(), it.into())));
        }
        Ok(())
    }

    fn mend_pod(&self, pod: &mut Mapping) -> Result<(), String> {
        let Some(spec) = pod.get_mut("spec") else {
            return Ok(());
        };
        self.mend("ServiceAccount", spec, "serviceAccountName")?;
        let mut pending = vec![spec];
        while let Some(value) = pending.pop() {
            for (key, kind) in IN_A_POD {
                if let Some(reference) = value.get_mut(key) {
                    self.mend(kind, reference, "name")?;
                }
            }
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.values_mut()),
                _ => {}
            }
        }
        Ok(())
    }

    /// For a reference to a ClusterRole, or to an object in the referrer's namespace.
    fn mend(&self, kind: &str, holder: &mut Value, key: &str) -> Result<(), String> {
        let is_near = |one: &Identity| kind == "ClusterRole" || one.namespace == self.own.namespace;
        if let Some(name) = holder.get_mut(key)
            && let Some(found) = self.find(kind, Some(name), is_near)?
        {
            *name = found.name.clone().into();
        }
        Ok(())
    }

    fn find(
        &self,
        kind: &str,
        name: Option<&Value>,
        is_in_reach: impl Fn(&Identity) -> bool,
    ) -> Result<Option<&'a Identity>, String> {
        let name = name.and_then(Value::as_str).unwrap_or_default();
        let namesakes = self.renames.0.get(&(kind.into(), name.into()));
        let mut found = Vec::from_iter(namesakes.into_iter().flatten());
        found.retain(|one| is_in_reach(one));
        if found.len() > 1 {
            found.retain(|one| one.affixes == self.own.affixes);
            if found.len() != 1 {
                return Err(format!(
                    "it names the {kind} {name}, and kustomize has renamed several of that name; \
                     pipe kustomize's output into nsmux inject"
                ));
            }
        }
        Ok(found.pop())
    }
}
