//! Discovery without a cluster: the built-in kinds, and those that the input defines.

use std::sync::Arc;

use indexmap::IndexMap;

use super::document::{Document, has, items};
use crate::{config::Catalog, wire::Resource};

pub struct Kinds {
    all: Vec<Arc<Resource>>,
    built_in: Vec<Resource>,
    /// Those whose CRD is in the input.
    pub own: Vec<Resource>,
    pub catalog: Catalog,
}

const BUILT_IN: &str = include_str!("kinds.txt");
const ELSEWHERE: &str = include_str!("kinds-elsewhere.txt");

impl Kinds {
    pub fn new(documents: &[Document]) -> anyhow::Result<Self> {
        // The cluster may not have these, so nothing is known to be possible with them.
        let elsewhere = table(ELSEWHERE).map(|kind| Resource {
            verbs: Vec::new(),
            ..kind
        });
        let built_in = Vec::from_iter(table(BUILT_IN));
        let mut own: IndexMap<&str, Resource> = IndexMap::new();
        for definition in documents.iter().filter(|one| is_definition(one)) {
            let kind = custom(definition)?;
            // Either would pass off somebody else's kind as the install's own.
            if built_in.iter().any(|known| known.group == kind.group) {
                return Err(definition.error(format!("{} is Kubernetes' own group", kind.group)));
            } else if definition.text(&["metadata", "name"]) != Some(&kind.to_string()) {
                return Err(definition.error(format!("its name must be {kind}")));
            }
            let namespaced = kind.namespaced;
            let earlier = own.insert(definition.name(), kind);
            if earlier.is_some_and(|earlier| earlier.namespaced != namespaced) {
                return Err(definition.error("it is given twice, with two scopes"));
            }
        }
        let elsewhere = elsewhere.filter(|kind| !own.contains_key(kind.to_string().as_str()));
        let all = (built_in.iter().cloned().chain(elsewhere)).chain(own.values().cloned());
        let all = Vec::from_iter(all.map(Arc::new));
        Ok(Self {
            catalog: Catalog::new(all.clone()),
            all,
            built_in,
            own: own.into_values().collect(),
        })
    }

    /// Whether this is the install's own kind, and namespaced.
    pub fn is_own_namespaced(&self, group: &str, plural: &str) -> bool {
        (self.own.iter())
            .any(|kind| kind.namespaced && kind.group == group && kind.plural == plural)
    }

    pub fn is_built_in(&self, group: &str, plural: &str) -> bool {
        (self.built_in.iter()).any(|kind| kind.group == group && kind.plural == plural)
    }

    /// The kinds that an RBAC rule's group covers.
    pub fn in_group(&self, group: &str) -> impl Iterator<Item = &Resource> {
        let all = self.all.iter().map(Arc::as_ref);
        all.filter(move |kind| group == "*" || kind.group == group)
    }

    /// Whether the scope of a kind is known, and not guessed.
    pub fn knows(&self, group: &str, plural: &str) -> bool {
        self.in_group(group).any(|kind| kind.plural == plural)
    }

    pub fn of(&self, document: &Document) -> Option<&Resource> {
        let mut all = self.all.iter().map(Arc::as_ref);
        all.find(|kind| document.is(&kind.group, &kind.kind))
    }

    /// A kind that we do not know is taken to be namespaced, as most are. If it is not, its rule
    /// in a Role grants nothing.
    pub fn by_plural(&self, group: &str, plural: &str) -> Resource {
        let known = self.in_group(group).find(|kind| kind.plural == plural);
        known.cloned().unwrap_or_else(|| Resource {
            group: group.into(),
            plural: plural.into(),
            namespaced: true,
            ..Resource::default()
        })
    }

    /// A `deployment` would pass through unchanged, and be refused only once the rest is applied.
    pub fn check_spelling(&self, document: &Document) -> anyhow::Result<()> {
        let mut known = self.in_group(document.group()).map(|known| &known.kind);
        match known.find(|kind| kind.eq_ignore_ascii_case(document.kind())) {
            Some(kind) if kind != document.kind() => {
                Err(document.error(format!("the kind is spelt {kind}")))
            }
            _ => Ok(()),
        }
    }

    pub fn is_cluster_scoped(&self, document: &Document) -> bool {
        self.of(document).is_some_and(|kind| !kind.namespaced)
    }
}

pub const ADMISSION: &str = "admissionregistration.k8s.io";
pub const DEFINITIONS: (&str, &str) = ("apiextensions.k8s.io", "customresourcedefinitions");

/// The kinds whose objects make the API server call out, and so hold a `caBundle`.
pub const CA_BUNDLE_KINDS: [(&str, &str); 4] = [
    (ADMISSION, "mutatingwebhookconfigurations"),
    (ADMISSION, "validatingwebhookconfigurations"),
    DEFINITIONS,
    ("apiregistration.k8s.io", "apiservices"),
];

pub fn is_webhook_configuration(document: &Document) -> bool {
    document.is(ADMISSION, "MutatingWebhookConfiguration")
        || document.is(ADMISSION, "ValidatingWebhookConfiguration")
}

pub fn is_api_service(document: &Document) -> bool {
    document.is("apiregistration.k8s.io", "APIService")
}

/// Whether this is a CRD with a conversion webhook.
pub fn converts(document: &Document) -> bool {
    let strategy = document.get(&["spec", "conversion", "strategy"]);
    is_definition(document) && strategy.is_some_and(|strategy| strategy != "None")
}

pub fn is_definition(document: &Document) -> bool {
    document.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

fn table(text: &str) -> impl Iterator<Item = Resource> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(table_row)
}

fn table_row(line: &str) -> Option<Resource> {
    let mut words = line.split_whitespace();
    let (name, kind, scope) = (words.next()?, words.next()?, words.next()?);
    let (plural, group) = name.split_once('.').unwrap_or((name, ""));
    Some(Resource {
        group: group.into(),
        version: "v1".into(),
        plural: plural.into(),
        singular: kind.to_lowercase(),
        kind: kind.into(),
        short_names: words.map(String::from).collect(),
        namespaced: scope == "namespaced",
        // Reviews are only ever created.
        verbs: if plural.ends_with("reviews") {
            vec!["create".into()]
        } else {
            listable()
        },
    })
}

fn custom(definition: &Document) -> anyhow::Result<Resource> {
    let required = |path: &[&str]| {
        let text = definition.text(path).map(String::from);
        text.ok_or_else(|| definition.error(format!("{} is missing", path.join("."))))
    };
    let kind = required(&["spec", "names", "kind"])?;
    let version = items(definition.get(&["spec", "versions"]))
        .iter()
        .find_map(|version| version.get("name")?.as_str());
    Ok(Resource {
        group: required(&["spec", "group"])?,
        version: version.unwrap_or("v1").into(),
        plural: required(&["spec", "names", "plural"])?,
        singular: required(&["spec", "names", "singular"]).unwrap_or_else(|_| kind.to_lowercase()),
        kind,
        short_names: definition.parse(&["spec", "names", "shortNames"])?,
        namespaced: !(definition.get(&["spec"])).is_some_and(|spec| has(spec, "scope", "Cluster")),
        verbs: listable(),
    })
}

fn listable() -> Vec<String> {
    ["get", "list", "watch"].map(String::from).into()
}
