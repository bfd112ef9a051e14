//! Discovery without a cluster: the built-in kinds, and those that the input defines.

use std::sync::Arc;

use super::document::{Document, has, items};
use crate::{config::Catalog, wire::Resource};

pub struct Kinds {
    all: Vec<Arc<Resource>>,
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
        let mut all: Vec<_> = table(BUILT_IN).chain(elsewhere).map(Arc::new).collect();
        for document in documents {
            if is_definition(document) {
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

    pub fn cluster_scoped_in(&self, group: &str) -> impl Iterator<Item = &Resource> {
        self.in_group(group).filter(|kind| !kind.namespaced)
    }

    /// Whether the scope of a rule's resource is known, and not guessed. A subresource goes by
    /// its kind, and `*` is known if its group is built in or defined by the input.
    pub fn knows(&self, group: &str, resource: &str) -> bool {
        let plural = resource.split('/').next().unwrap_or_default();
        (self.in_group(group))
            .any(|kind| kind.plural == plural || (plural == "*" && !kind.verbs.is_empty()))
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
