//! The objects of `--static` files.

use std::path::PathBuf;

use serde_json::Value as Json;

use super::{
    files::Loader,
    problems::{Place, Placed, Problems, quote},
    text::trim,
    yaml::{self, Node, Value},
};
use crate::yaml::Scalar;

/// A cluster-scoped object that nsmux serves itself.
#[derive(Clone, Debug, PartialEq)]
pub struct StaticObject {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub json: Json,
}

impl StaticObject {
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    fn identity(&self) -> (&str, &str, &str) {
        (self.group(), &self.kind, &self.name)
    }
}

/// The objects of all the files, sorted by kind and name.
pub(super) fn load(paths: &[Placed<PathBuf>], loader: &mut Loader) -> Vec<Placed<StaticObject>> {
    let mut objects = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        if paths
            .iter()
            .take(index)
            .any(|earlier| earlier.value == path.value)
        {
            continue;
        }
        let file = Place::file(&path.value);
        let Some(text) = loader.read(path) else {
            continue;
        };
        let problems = &mut loader.problems;
        let Some(documents) = yaml::parse(&text, &file, &mut loader.budget, problems) else {
            continue;
        };
        if documents.is_empty() {
            problems.add(
                &file,
                "the file holds no objects; to serve none of a kind, use --empty",
            );
        }
        let nodes = documents.iter().flat_map(items);
        objects.extend(nodes.filter_map(|node| Some(node.place.holds(object(node, problems)?))));
    }
    objects.sort_by(|a, b| a.value.identity().cmp(&b.value.identity()));
    for (first, second) in objects.iter().zip(objects.iter().skip(1)) {
        if first.value.identity() == second.value.identity() {
            let StaticObject { kind, name, .. } = &first.value;
            let message = format!(
                "{kind} {} is given twice, first at {}",
                quote(name),
                first.place
            );
            loader.problems.add(&second.place, message);
        }
    }
    objects
}

/// Unwraps a List, as `kubectl get -o yaml` prints it, or a bare array.
fn items(document: &Node) -> &[Node] {
    let is_list = document
        .get("kind")
        .and_then(Node::text)
        .is_some_and(|kind| kind.ends_with("List"));
    let list = document
        .get("items")
        .filter(|_| is_list)
        .unwrap_or(document);
    match &list.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(document),
    }
}

fn object(node: &Node, problems: &mut Problems) -> Option<StaticObject> {
    if !matches!(node.value, Value::Map(_)) {
        problems.add(
            &node.place,
            format!("expected a Kubernetes object, found {}", node.sort()),
        );
        return None;
    }
    let mut required = |name: &str| {
        let field = name.split('.').try_fold(node, Node::get);
        let text = field
            .and_then(Node::text)
            .map(trim)
            .filter(|text| !text.is_empty());
        let text = text.ok_or_else(|| format!("the object has no {name}"));
        problems.check(&node.place, text).map(str::to_owned)
    };
    let (api_version, kind, name) = (
        required("apiVersion"),
        required("kind"),
        required("metadata.name"),
    );
    let metadata = node.get("metadata")?;
    if let Some(namespace) = metadata
        .get("namespace")
        .filter(|node| node.text().is_some_and(|text| !text.is_empty()))
    {
        problems.add(
            &namespace.place,
            "only cluster-scoped objects can be static; remove the namespace",
        );
    }
    if name.as_ref().is_some_and(|name| name.contains(['/', '%'])) {
        problems.add(&metadata.place, "an object's name cannot hold '/' or '%'");
    }

    let mut json = node.to_json(typed);
    if json.to_string().contains(char::REPLACEMENT_CHARACTER) {
        problems.add(
            &node.place,
            "the object holds bytes that are not UTF-8; save the file as UTF-8",
        );
    }
    let (api_version, kind, name) = (api_version?, kind?, name?);
    *json.get_mut("apiVersion")? = api_version.as_str().into();
    *json.get_mut("kind")? = kind.as_str().into();
    // Typed clients fail on a whole list if one name or label is not a string.
    let fields = json.get_mut("metadata")?.as_object_mut()?;
    for key in ["name", "uid", "resourceVersion"] {
        if let Some(text) = metadata.get(key).and_then(Node::text) {
            fields.insert(key.into(), trim(text).into());
        }
    }
    for key in ["labels", "annotations"] {
        if let Some(strings) = metadata
            .get(key)
            .and_then(|node| strings(key, node, problems))
        {
            fields.insert(key.into(), strings);
        }
    }
    Some(StaticObject {
        api_version,
        kind,
        name,
        json,
    })
}

fn strings(key: &str, node: &Node, problems: &mut Problems) -> Option<Json> {
    let fields = match &node.value {
        Value::Map(fields) => fields,
        Value::Null => return Some(Json::Object(serde_json::Map::new())),
        _ => {
            problems.add(
                &node.place,
                format!("{key} must be a mapping, not {}", node.sort()),
            );
            return None;
        }
    };
    let strings = fields.iter().map(|(name, field)| {
        if matches!(field.node.value, Value::List(_) | Value::Map(_)) {
            problems.add(
                &field.place,
                format!("{} must be text, not {}", quote(name), field.node.sort()),
            );
        }
        (name.as_str(), field.node.text().unwrap_or_default())
    });
    Some(strings.collect())
}

/// Types a scalar as kubectl does, but is kinder: `tRUE` is true, and `.inf` is text.
fn typed(scalar: &Scalar) -> Option<Json> {
    let boolean = yaml::boolean(&scalar.text).filter(|_| scalar.is_plain());
    boolean.map(Json::from).or_else(|| scalar.to_json().ok())
}
