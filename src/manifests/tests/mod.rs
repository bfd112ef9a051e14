mod admin;
mod inputs;
mod rbac;
mod redirect;
mod roles;
mod sidecar;
mod webhooks;
mod yaml;

use std::{collections::BTreeSet, fs};

use clap::{Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::{Admin, Injection, Next, Resources, Sidecar, document::items, read, write};
use crate::config::{Fallback, Options, Settings};

/// One run of `inject`.
struct Run {
    flags: &'static str,
    config: Option<&'static str>,
    home: Option<&'static str>,
    native: bool,
    stand_ins: bool,
    admin_roles: bool,
    /// Any other change to the sidecar's options.
    sidecar: fn(&mut Sidecar),
}

const RUN: Run = Run {
    flags: "--namespaces a,b",
    config: None,
    home: Some("ops"),
    native: true,
    stand_ins: false,
    admin_roles: false,
    sidecar: |_| {},
};

#[derive(Debug)]
struct Outcome {
    yaml: String,
    objects: Vec<Value>,
    notes: String,
    /// With `--admin-output`: that file, what is left for the user, and the report.
    admin: Vec<Value>,
    user: Vec<Value>,
    report: String,
}

impl Run {
    fn settings(&self) -> Settings {
        let folder = tempfile::tempdir().unwrap();
        let mut args = vec!["nsmux".to_owned()];
        args.extend(self.flags.split_whitespace().map(String::from));
        if let Some(config) = self.config {
            let path = folder.path().join("nsmux.yaml");
            fs::write(&path, config).unwrap();
            args.push(format!("--config={}", path.display()));
        }
        let matches = Options::augment_args(Command::new("nsmux")).get_matches_from(args);
        let options = Options::from_arg_matches(&matches).unwrap();
        Settings::load(&options, &Fallback::default()).unwrap()
    }

    fn attempt(&self, input: &str) -> anyhow::Result<Outcome> {
        let mut sidecar = Sidecar {
            image: "nsmux:test".into(),
            native: self.native,
            port: 8001,
            serve_args: Vec::new(),
            resources: Resources::default(),
            openshift: false,
        };
        (self.sidecar)(&mut sidecar);
        let mut injection = Injection {
            settings: &self.settings(),
            home: self.home,
            sidecar,
            admin: None,
            stand_ins: self.stand_ins,
        };
        let documents = read("in.yaml", input)?;
        let together = injection.run(documents.clone())?;
        injection.admin = Some(Admin {
            roles: self.admin_roles,
            policies: true,
        });
        let apart = injection.run(documents)?;
        let yaml = write(&together.for_user)?;
        Ok(Outcome {
            objects: objects(&yaml),
            notes: together.report.text(Next::Rerun("AGAIN")),
            admin: objects(&write(&apart.for_admin)?),
            user: objects(&write(&apart.for_user)?),
            report: apart.report.text(Next::Apply("admin.yaml")),
            yaml,
        })
    }

    /// Every input that a test uses must also be stable under a second run.
    fn on(&self, input: &str) -> Outcome {
        let outcome = self.attempt(input).unwrap();
        assert_eq!(self.attempt(&outcome.yaml).unwrap().yaml, outcome.yaml);
        outcome
    }

    fn error(&self, input: &str) -> String {
        format!("{:#}", self.attempt(input).unwrap_err())
    }
}

impl Outcome {
    fn find(&self, kind: &str) -> &Value {
        let found = self.objects.iter().find(|object| object["kind"] == kind);
        found.unwrap_or_else(|| panic!("no {kind} in\n{}", self.yaml))
    }

    fn pod(&self) -> &Value {
        &self.find("Deployment")["spec"]["template"]["spec"]
    }
}

fn objects(yaml: &str) -> Vec<Value> {
    let documents = yaml.split("---\n").skip(1);
    documents
        .map(|text| crate::yaml::tests::parse(text).unwrap())
        .collect()
}

/// `Kind namespace/name` for each object.
fn outline(objects: &[Value]) -> Vec<String> {
    let line = |object: &Value| {
        let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
        format!(
            "{kind} {}/{}",
            text(&metadata["namespace"]),
            text(&metadata["name"])
        )
    };
    objects.iter().map(line).collect()
}

/// What the RoleBindings grant, as `namespace verb group/resource`.
fn grants(objects: &[Value]) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for binding in objects.iter().filter(|one| one["kind"] == "RoleBinding") {
        let namespace = &binding["metadata"]["namespace"];
        let role = objects.iter().find(|role| {
            role["kind"] == binding["roleRef"]["kind"]
                && role["metadata"]["name"] == binding["roleRef"]["name"]
                && role["metadata"]["namespace"] == *namespace
        });
        for rule in items(role.unwrap().get("rules")) {
            let each = |key| items(rule.get(key)).iter().map(text);
            for verb in each("verbs") {
                for group in each("apiGroups") {
                    let grant = |resource| format!("{} {verb} {group}/{resource}", text(namespace));
                    grants.extend(each("resources").map(grant));
                }
            }
        }
    }
    grants
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn stream(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}

/// A Deployment that runs as `operator`, with more fields in its pod's spec.
fn deployment(more: Value) -> Value {
    let mut pod = json!({"serviceAccountName": "operator", "containers": [{"name": "app"}]});
    pod.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator"},
        "spec": {"template": {"spec": pod}},
    })
}

fn variable<'a>(container: &'a Value, name: &str) -> &'a Value {
    let mut env = items(container.get("env")).iter();
    env.find(|one| one["name"] == name)
        .map_or(&Value::Null, |one| &one["value"])
}

fn plain(more: Value) -> String {
    stream(&[deployment(more)])
}

#[track_caller]
fn assert_says(said: &str, expected: &str) {
    assert!(said.contains(expected), "{expected:?} is not in:\n{said}");
}

#[track_caller]
fn assert_grants(objects: &[Value], expected: &[&str]) {
    assert_eq!(Vec::from_iter(grants(objects)), expected);
}
