//! The kubeconfig that points clients at nsmux.

use std::collections::BTreeSet;

use base64::prelude::*;
use serde_json::Value;

use super::edits::Edits;
use crate::upstream::{Context, Names, OWN_EXTENSION};

const OWN_NAME: &str = "nsmux";

pub struct Kubeconfig<'a> {
    pub url: &'a str,
    pub namespace: &'a str,
    /// Its names are kept, since prompts show them and k9s keeps settings under them.
    pub upstream: Option<&'a Context>,
    /// Flags such as `--user` have given those names another meaning.
    pub is_overridden: bool,
    /// The names in the user's own kubeconfigs. Under one of those, `kubectl --context NAME` would
    /// silently reach another cluster or user than it does without nsmux.
    pub taken: Names,
    pub sets: Vec<&'a str>,
    pub default_set: &'a str,
    pub tls: Option<Tls<'a>>,
}

pub struct Tls<'a> {
    pub ca_pem: &'a str,
    /// Set if the certificate does not cover the URL's host.
    pub server_name: Option<&'a str>,
    pub token: &'a str,
}

/// A context, with a cluster that leads to `path`.
struct Entry {
    context: String,
    cluster: String,
    user: String,
    path: String,
}

impl Kubeconfig<'_> {
    /// The current context comes first. Of two equal names, the first counts.
    fn entries(&self) -> Vec<Entry> {
        let true_names = self.upstream.filter(|_| !self.is_overridden);
        let entry = |context: &str, cluster: &str, user: &str, path| Entry {
            context: unused(
                context,
                &self.taken.contexts,
                true_names.map(|it| &*it.name),
            ),
            cluster: unused(
                cluster,
                &self.taken.clusters,
                true_names.map(|it| &*it.cluster),
            ),
            user: unused(user, &self.taken.users, None),
            path,
        };
        let own_entry = |name, path| entry(name, name, OWN_NAME, path);
        // No set's name has a colon.
        let root = match self.sets.contains(&OWN_NAME) {
            true => "nsmux:root",
            false => OWN_NAME,
        };
        let is_other_set = |name| name != self.default_set && self.sets.contains(&name);
        let upstream = self
            .upstream
            .filter(|upstream| !is_other_set(&upstream.name));
        let upstream = upstream.map(|Context { name, cluster, .. }| {
            let is_default_set = [name, cluster].iter().any(|it| *it == self.default_set);
            let (cluster, path) = match (is_other_set(cluster), is_default_set) {
                (true, _) => (root, String::new()),
                (_, true) => (&**cluster, format!("/sets/{}", self.default_set)),
                _ => (&**cluster, String::new()),
            };
            // Each file has another token, so a merge must not mix their users up.
            entry(name, cluster, &format!("{OWN_NAME}@{name}"), path)
        });
        let sets = self.sets.iter();
        let sets = sets.map(|set| own_entry(set, format!("/sets/{set}")));
        (upstream
            .into_iter()
            .chain([own_entry(root, String::new())])
            .chain(sets))
        .collect()
    }

    /// With the current context and the namespaces that the user has chosen in an earlier one.
    pub fn render(&self, edits: &Edits) -> String {
        let entries = self.entries();
        let is_chosen = |entry: &&Entry| Some(&entry.context) == edits.current_context.as_ref();
        let current = entries.iter().find(is_chosen).or(entries.first());
        let current = current.map_or("", |entry| &entry.context);
        let trust = String::from_iter(self.trust().iter().map(|line| format!("    {line}\n")));
        let version = quoted(env!("CARGO_PKG_VERSION"));
        let user = match &self.tls {
            Some(tls) => format!("  user:\n    token: {}\n", quoted(tls.token)),
            None => "  user: {}\n".into(),
        };
        let clusters = list(entries.iter().map(|entry| {
            let (url, path) = (self.url, &entry.path);
            let mark =
                format!("- name: {OWN_EXTENSION}\n      extension:\n        version: {version}");
            let fields = format!("    server: {url}{path}\n{trust}    extensions:\n    {mark}\n");
            (&*entry.cluster, format!("  cluster:\n{fields}"))
        }));
        let contexts = list(entries.iter().map(|entry| {
            let (cluster, user) = (quoted(&entry.cluster), quoted(&entry.user));
            let namespace = edits.namespaces.get(&entry.context);
            let namespace = quoted(namespace.map_or(self.namespace, |chosen| chosen));
            let fields =
                format!("    cluster: {cluster}\n    user: {user}\n    namespace: {namespace}\n");
            (&*entry.context, format!("  context:\n{fields}"))
        }));
        let users = list(entries.iter().map(|entry| (&*entry.user, user.clone())));
        format!(
            "# Written by nsmux. Of your changes, it keeps the current context and the namespaces.\n\
             apiVersion: v1\nkind: Config\n\
             current-context: {}\nclusters:\n{clusters}contexts:\n{contexts}users:\n{users}",
            quoted(current)
        )
    }

    fn trust(&self) -> Vec<String> {
        let Some(tls) = &self.tls else {
            // The JavaScript client refuses http:// without this.
            return vec!["insecure-skip-tls-verify: true".into()];
        };
        let ca = format!(
            "certificate-authority-data: {}",
            BASE64_STANDARD.encode(tls.ca_pem)
        );
        let name = tls
            .server_name
            .map(|name| format!("tls-server-name: {}", quoted(name)));
        std::iter::once(ca).chain(name).collect()
    }
}

/// `name`, or `nsmux:name` if the user has that for something else than nsmux's `upstream`.
fn unused(name: &str, taken: &BTreeSet<String>, upstream: Option<&str>) -> String {
    let mut name = name.to_owned();
    while taken.contains(&name) && upstream != Some(&name) {
        name = format!("{OWN_NAME}:{name}");
    }
    name
}

/// Each name once, with the lines that follow it.
fn list<'a>(items: impl Iterator<Item = (&'a str, String)>) -> String {
    let mut seen = BTreeSet::new();
    let items = items.filter(|(name, _)| seen.insert(*name));
    (items.map(|(name, rest)| format!("- name: {}\n{rest}", quoted(name)))).collect()
}

/// A namespace may be called `123` or `no`, which YAML would not take for strings.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each context as `name cluster path`, the current one first. The default set is `main`.
    fn contexts(upstream: Option<[&str; 2]>, sets: &[&str]) -> Vec<String> {
        let upstream = upstream.map(|[name, cluster]| Context {
            name: name.into(),
            cluster: cluster.into(),
            user: None,
            namespace: None,
        });
        let kubeconfig = Kubeconfig {
            url: "http://[::1]:8001",
            namespace: "123",
            upstream: upstream.as_ref(),
            is_overridden: false,
            taken: Names::default(),
            sets: [&["main"], sets].concat(),
            default_set: "main",
            tls: None,
        };
        let config: Value = serde_saphyr::from_str(&kubeconfig.render(&Edits::default())).unwrap();
        assert_eq!(config["current-context"], config["contexts"][0]["name"]);
        let only = |list: &str, name: &Value| {
            let entries = config[list].as_array().unwrap().iter();
            let found: Vec<_> = entries.filter(|entry| entry["name"] == *name).collect();
            assert_eq!(found.len(), 1, "{name} in {list}");
            found[0]
        };
        let describe = |entry: &Value| {
            let context = &only("contexts", &entry["name"])["context"];
            assert_eq!(context["namespace"], "123");
            only("users", &context["user"]);
            let server = &only("clusters", &context["cluster"])["cluster"]["server"];
            let words =
                [&entry["name"], &context["cluster"], server].map(|it| it.as_str().unwrap());
            words
                .join(" ")
                .replace("http://[::1]:8001", "/")
                .replace("//", "/")
        };
        Vec::from_iter(config["contexts"].as_array().unwrap().iter().map(describe))
    }

    #[test]
    fn odd_names_stay_strings_and_no_set_hides_the_root_context() {
        let expected = [
            "a: #b 1 /",
            "nsmux:root nsmux:root /",
            "main main /sets/main",
            "no no /sets/no",
            "nsmux nsmux /sets/nsmux",
        ];
        assert_eq!(contexts(Some(["a: #b", "1"]), &["no", "nsmux"]), expected);
        assert_eq!(
            contexts(None, &[]),
            ["nsmux nsmux /", "main main /sets/main"]
        );
    }

    #[test]
    fn on_a_clash_the_set_wins_and_the_current_context_still_gives_the_default_set() {
        for (upstream, current) in [
            (["main", "main"], "main main /sets/main"),
            (["main", "prod"], "main prod /sets/main"),
            (["me", "main"], "me main /sets/main"),
            (["blue", "prod"], "nsmux nsmux /"),
            (["me", "blue"], "me nsmux /"),
            (["nsmux", "prod"], "nsmux prod /"),
        ] {
            let contexts = contexts(Some(upstream), &["blue"]);
            assert_eq!(contexts[0], current);
            assert!(
                contexts.contains(&"blue blue /sets/blue".into()),
                "{contexts:?}"
            );
        }
    }
}
