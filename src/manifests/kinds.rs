//! Discovery without a cluster: the built-in kinds, and those that the input defines.

use std::sync::Arc;

use super::document::{Document, has, items};
use crate::{config::Catalog, wire::Resource};

pub struct Kinds {
    all: Vec<Arc<Resource>>,
    pub catalog: Catalog,
}

impl Kinds {
    pub fn new(documents: &[Document]) -> anyhow::Result<Self> {
        let mut all: Vec<_> = include_str!("kinds.txt")
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(built_in)
            .map(Arc::new)
            .collect();
        for document in documents {
            if document.is("apiextensions.k8s.io", "CustomResourceDefinition") {
                let kind = custom(document)?;
                all.retain(|known| (&known.group, &known.plural) != (&kind.group, &kind.plural));
                all.push(Arc::new(kind));
            }
        }
        let catalog = Catalog::new(all.clone());
        Ok(Self { all, catalog })
    }

    /// The kinds that an RBAC rule's group covers.
    pub fn in_group(&self, group: &str) -> impl Iterator<Item = &Resource> {
        let all = self.all.iter().map(Arc::as_ref);
        all.filter(move |kind| group == "*" || kind.group == group)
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
        self.in_group(document.group())
            .any(|kind| kind.kind == document.kind() && !kind.namespaced)
    }
}

fn built_in(line: &str) -> Option<Resource> {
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
        verbs: listable(),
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
