//! What programs such as kubens have changed in the kubeconfig that nsmux wrote.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::config::text;

#[derive(Debug, Default, PartialEq)]
pub struct Edits {
    pub current_context: Option<String>,
    /// By the context's name.
    pub namespaces: BTreeMap<String, String>,
    /// Whether anything else has changed.
    pub has_others: bool,
}

impl Edits {
    /// Layout and order do not count, since kubectl prints the whole file afresh.
    pub fn between(written: &str, present: &str) -> Self {
        if written == present {
            return Self::default();
        }
        let [written, present] = [written, present].map(Meaning::of);
        let is_edited = |(context, namespace): &(String, String)| {
            written
                .namespaces
                .get(context)
                .is_some_and(|own| own != namespace)
        };
        Self {
            has_others: present.entries != written.entries,
            current_context: Some(present.current_context)
                .filter(|name| *name != written.current_context),
            namespaces: present.namespaces.into_iter().filter(is_edited).collect(),
        }
    }
}

struct Meaning {
    current_context: String,
    namespaces: BTreeMap<String, String>,
    /// Each cluster, context and user, by list and name, without its namespace.
    entries: BTreeMap<(&'static str, String), Value>,
}

impl Meaning {
    fn of(text: &str) -> Self {
        let config = text::document(text.as_bytes()).unwrap_or_default();
        let text = |value: Option<&Value>| Some(value?.as_str()?.to_owned());
        let (mut namespaces, mut entries) = (BTreeMap::new(), BTreeMap::new());
        for list in ["clusters", "contexts", "users"] {
            let given = config.get(list).and_then(Value::as_array);
            for mut entry in given.into_iter().flatten().cloned() {
                let name = text(entry.get("name")).unwrap_or_default();
                if let Some(context) = entry.get_mut("context").and_then(Value::as_object_mut) {
                    let namespace = text(context.remove("namespace").as_ref());
                    namespaces.insert(name.clone(), namespace.unwrap_or_default());
                }
                entries.insert((list, name), entry);
            }
        }
        Self {
            current_context: text(config.get("current-context")).unwrap_or_default(),
            namespaces,
            entries,
        }
    }
}
