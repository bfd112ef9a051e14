//! Reads the config file. That goes on past a mistake, so that all of them are reported.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::{
    files::Loader,
    keys::{CLUSTER_KIND, KIND, Level, SET, TOP},
    kinds::KindName,
    names::{self, Entry},
    problems::{Place, Placed, Problems, quote, suggest},
    rules::{ClusterRule, Filter},
    selection::{Choice, Source, label_selector},
    text::trim,
    yaml::{self, Field, Node, Value},
};
use crate::wire::FieldSelector;

/// Text with commas is one value to the YAML reader, so its limit does not hold these.
const MAX_ENTRIES: usize = 1_000_000;

/// The file as it was written, before flags and fallbacks apply.
#[derive(Default)]
pub(super) struct ConfigFile {
    pub default_set: Option<Placed<String>>,
    pub sets: IndexMap<String, Placed<SetSection>>,
    pub cluster_kinds: Vec<ClusterRule>,
    pub static_files: Vec<Placed<PathBuf>>,
    pub virtual_namespaces: bool,
    pub confine: bool,
}

#[derive(Default)]
pub(super) struct SetSection {
    pub choice: Choice,
    pub skip_forbidden: bool,
    pub kinds: Vec<KindSection>,
    /// Its own keys have a mistake, which may be why it seems to lack namespaces.
    pub is_flawed: bool,
}

pub(super) struct KindSection {
    pub name: KindName,
    pub choice: Choice,
    pub filter: Filter,
    pub strip_managed_fields: bool,
}

impl ConfigFile {
    pub fn load(path: &Placed<PathBuf>, loader: &mut Loader) -> Option<Self> {
        let text = loader.read(path)?.replace(yaml::NO_BREAK_SPACE, " ");
        let file = Place::file(&path.value);
        let problems = &mut loader.problems;
        let documents = yaml::parse(&text, &file, &mut loader.budget, problems)?;
        if let Some(second) = documents.get(1) {
            problems.add(&second.place, "the config file must be one YAML document");
        }
        let root = documents
            .first()
            .ok_or("the config file is empty; write {} for no settings");
        let root = problems.check(&file, root)?;
        Some(
            Reader {
                config: &path.value,
                entries: 0,
                problems,
            }
            .top(root),
        )
    }
}

/// A path in the config file is relative to that file.
pub(super) fn locate(config: &Path, written: &str) -> PathBuf {
    config.with_file_name(trim(written))
}

type Fields<'a> = IndexMap<&'a str, &'a Node>;

struct Reader<'a> {
    config: &'a Path,
    /// In all lists so far.
    entries: usize,
    problems: &'a mut Problems,
}

impl Reader<'_> {
    fn top(&mut self, root: &Node) -> ConfigFile {
        let mut file = ConfigFile::default();
        for (key, node) in self.fields(root, &TOP) {
            match key {
                "defaultSet" => {
                    file.default_set = self.text(node).map(|name| node.place.holds(name.into()))
                }
                "sets" => {
                    for (name, Field { place, node }) in self.mapping(node) {
                        self.problems.check(place, names::check_set(name));
                        file.sets.insert(name.into(), place.holds(self.set(node)));
                    }
                }
                "clusterKinds" => {
                    let kinds = self.mapping(node).into_iter();
                    file.cluster_kinds = kinds
                        .filter_map(|(name, field)| self.cluster_kind(name, field))
                        .collect();
                }
                "static" => {
                    let paths = items(node).iter();
                    file.static_files = paths
                        .filter_map(|item| Some(item.place.holds(self.path(item)?)))
                        .collect();
                }
                "virtualNamespaces" => file.virtual_namespaces = self.boolean(node),
                "confine" => file.confine = self.boolean(node),
                _ => {}
            }
        }
        file
    }

    fn set(&mut self, node: &Node) -> SetSection {
        let mistakes = self.problems.count();
        let fields = self.fields(node, &SET);
        let choice = self.choice(&fields);
        let is_flawed = self.problems.count() > mistakes;
        let kinds = fields
            .get("kinds")
            .map(|node| self.mapping(node))
            .unwrap_or_default();
        SetSection {
            choice,
            is_flawed,
            skip_forbidden: self.switch(&fields, "onForbidden", "skip"),
            kinds: kinds
                .into_iter()
                .filter_map(|(name, field)| self.kind(name, field))
                .collect(),
        }
    }

    fn kind(&mut self, name: &str, field: &Field) -> Option<KindSection> {
        let fields = self.fields(&field.node, &KIND);
        let (choice, filter) = (self.choice(&fields), self.filter(&fields));
        let strip = fields
            .get("strip")
            .map(|node| self.entries(node))
            .unwrap_or_default();
        for Placed { place, value } in &strip {
            if value.trim_start_matches("metadata.") != "managedFields" {
                self.problems.add(
                    place,
                    format!(
                        "{} cannot be stripped; only managedFields can",
                        quote(value)
                    ),
                );
            }
        }
        Some(KindSection {
            name: self.kind_name(name, &field.place)?,
            choice,
            filter,
            strip_managed_fields: !strip.is_empty(),
        })
    }

    fn cluster_kind(&mut self, name: &str, field: &Field) -> Option<ClusterRule> {
        let fields = self.fields(&field.node, &CLUSTER_KIND);
        let filter = self.filter(&fields);
        let empty = self.switch(&fields, "whenForbidden", "empty");
        let names = fields.get("names").map(|node| self.object_names(node));
        let name = self.kind_name(name, &field.place)?;
        Some(ClusterRule {
            names: names.unwrap_or_default(),
            name,
            filter,
            empty,
        })
    }

    fn object_names(&mut self, node: &Node) -> Vec<String> {
        let entries = self.entries(node);
        if entries.is_empty() {
            let message =
                "the list of names is empty; to show no objects, use whenForbidden: empty";
            self.problems.add(&node.place, message);
        }
        for Placed { place, value } in &entries {
            self.problems.check(place, names::check_object(value));
        }
        entries.into_iter().map(|entry| entry.value).collect()
    }

    fn kind_name(&mut self, name: &str, place: &Place) -> Option<KindName> {
        self.problems
            .check(place, KindName::parse(name, place.clone()))
    }

    fn choice(&mut self, fields: &Fields) -> Choice {
        let mut choice = Choice::default();
        for (&key, node) in fields {
            let source = match key {
                "namespaces" => Some(Source::Names(self.entries(node))),
                "namespacesFile" => self.path(node).map(Source::File),
                "namespaceSelector" => self
                    .selector(node)
                    .map(|text| Source::Selector(text.into())),
                "namespacePattern" => Some(Source::Patterns(self.entries(node))),
                "allNamespaces" => self.boolean(node).then_some(Source::All),
                "discoverNamespaces" => self.boolean(node).then_some(Source::Discovered),
                "exclude" => {
                    choice.exclude = self.entries(node);
                    None
                }
                _ => None,
            };
            choice
                .sources
                .extend(source.map(|source| node.place.holds(source)));
        }
        choice
    }

    fn filter(&mut self, fields: &Fields) -> Filter {
        let mut checked = |key: &str, check: fn(&str) -> Result<(), String>| {
            let node = fields.get(key)?;
            let text = self.selector(node)?;
            self.problems.check(&node.place, check(text))?;
            Some(text.to_owned())
        };
        Filter {
            label_selector: checked("labelSelector", |text| label_selector(text).map(drop))
                .unwrap_or_default(),
            field_selector: checked("fieldSelector", check_field_selector).unwrap_or_default(),
        }
    }

    /// A mapping whose keys the user chooses.
    fn mapping<'n>(&mut self, node: &'n Node) -> IndexMap<&'n str, &'n Field> {
        let mut mapping = IndexMap::new();
        let Value::Map(fields) = &node.value else {
            self.problems.add(
                &node.place,
                format!(
                    "expected a mapping of keys to values, found {}",
                    node.sort()
                ),
            );
            return mapping;
        };
        for (key, field) in fields {
            if let Some(first) = mapping.insert(trim(key), field) {
                self.problems.add(
                    &field.place,
                    format!("{} is given twice, first at {}", quote(key), first.place),
                );
            }
        }
        mapping
    }

    /// A mapping with the keys of a level.
    fn fields<'n>(&mut self, node: &'n Node, level: &Level) -> Fields<'n> {
        let mut fields = Fields::new();
        for (key, field) in self.mapping(node) {
            if level.keys().contains(&key) {
                fields.insert(key, &field.node);
            } else {
                self.problems.add(&field.place, level.complaint(key));
            }
        }
        fields
    }

    fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let text = node
            .text()
            .ok_or_else(|| format!("expected text, found {}", node.sort()));
        self.problems.check(&node.place, text).map(trim)
    }

    fn selector<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let text = node.text().ok_or_else(|| {
            format!(
                "expected a selector as for kubectl, such as \"team=a,tier!=db\", found {}",
                node.sort()
            )
        });
        self.problems.check(&node.place, text).map(trim)
    }

    fn path(&mut self, node: &Node) -> Option<PathBuf> {
        Some(locate(self.config, self.text(node)?))
    }

    /// A list, or text with commas.
    fn entries(&mut self, node: &Node) -> Vec<Entry> {
        let mut entries = Vec::new();
        for item in items(node) {
            let text = self.text(item).unwrap_or_default();
            self.entries += text.split([',', '\n']).count();
            if self.entries > MAX_ENTRIES {
                let message =
                    format!("the file's lists have more than {MAX_ENTRIES} entries in all");
                self.problems.add(&item.place, message);
                break;
            }
            entries.extend(names::split(text, &item.place));
        }
        entries
    }

    fn boolean(&mut self, node: &Node) -> bool {
        let value = node.text().map(trim).and_then(yaml::boolean);
        self.problems
            .check(&node.place, value.ok_or("expected true or false"))
            == Some(true)
    }

    /// Whether a key that defaults to `fail` has its one other value.
    fn switch(&mut self, fields: &Fields, key: &str, other: &str) -> bool {
        let Some(node) = fields.get(key) else {
            return false;
        };
        let Some(word) = self.text(node) else {
            return false;
        };
        let words = ["fail", other];
        if !words.iter().any(|known| known.eq_ignore_ascii_case(word)) {
            self.problems.add(
                &node.place,
                format!("{key} cannot be {}; {}", quote(word), suggest(word, &words)),
            );
        }
        word.eq_ignore_ascii_case(other)
    }
}

/// A single value stands for a list of one.
fn items(node: &Node) -> &[Node] {
    match &node.value {
        Value::List(items) => items,
        Value::Null => &[],
        _ => std::slice::from_ref(node),
    }
}

fn check_field_selector(text: &str) -> Result<(), String> {
    FieldSelector::parse(text)
        .map_err(|why| format!("{} is not a field selector: {why}", quote(text)))?;
    // The API server keeps such spaces, and then matches nothing or knows no such field.
    if text.split([',', '=', '!']).any(|part| part != part.trim()) {
        return Err(format!(
            "{} has spaces around an operator or a comma; remove them",
            quote(text)
        ));
    }
    Ok(())
}
