mod admin;
mod audit;
mod inputs;
mod lifetimes;
mod moving;
mod promise;
mod rbac;
mod redirect;
mod roles;
mod sidecar;
mod webhooks;
mod yaml;

use std::{collections::BTreeSet, fs};

use clap::{Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::{
    Admin, Injected, Injection, Next, Part, Resources, Sidecar, document::items, read, write,
};
use crate::config::{Fallback, Options, Settings};

/// One run of `inject`.
struct Run {
    flags: &'static str,
    config: Option<&'static str>,
    home: Option<&'static str>,
    native: bool,
    stand_ins: bool,
    admin_roles: bool,
    policies: bool,
    assumes_optional: bool,
    part: Option<Part>,
    grants: &'static [&'static str],
    moves: &'static [&'static str],
    /// Any other change to the sidecar's options.
    sidecar: fn(&mut Sidecar),
}

const RUN: Run = Run {
    flags: "--namespaces a,b",
    config: None,
    home: Some("ops"),
    native: true,
    stand_ins: true,
    admin_roles: false,
    policies: true,
    assumes_optional: false,
    part: None,
    grants: &[],
    moves: &[],
    sidecar: |_| {},
};

#[derive(Debug, Default)]
struct Outcome {
    yaml: String,
    objects: Vec<Value>,
    notes: String,
    is_quiet: bool,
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

    fn inject(&self, input: &str, has_admin: bool) -> anyhow::Result<Injected> {
        let mut sidecar = Sidecar {
            image: "nsmux:test".into(),
            native: self.native,
            port: 8001,
            serve_args: Vec::new(),
            resources: Resources::default(),
            openshift: false,
        };
        (self.sidecar)(&mut sidecar);
        let injection = Injection {
            settings: &self.settings(),
            home: self.home,
            moves: &Vec::from_iter(self.moves.iter().map(|it| it.parse().unwrap())),
            name: None,
            assumes_optional: self.assumes_optional,
            grants: self.grants.iter().map(|&it| it.into()).collect(),
            sidecar,
            admin: has_admin.then_some(Admin {
                roles: self.admin_roles,
                policies: self.policies,
                part: self.part,
            }),
            stand_ins: self.stand_ins,
        };
        injection.run(read("in.yaml", input)?)
    }

    /// As one stream, and with an administrator's part.
    fn attempt(&self, input: &str) -> anyhow::Result<Outcome> {
        let together = self.inject(input, false)?;
        let yaml = write(&together.for_user)?;
        let outcome = Outcome {
            objects: objects(&yaml),
            notes: unwrapped(&together.report.text(Next::Rerun(&["AGAIN".into()]), true)),
            is_quiet: together.report.text(Next::ChoosePart, false).is_empty(),
            yaml,
            ..Outcome::default()
        };
        // An administrator's part takes no object without a namespace.
        if self.home.is_none() {
            return Ok(outcome);
        }
        let Outcome {
            admin,
            user,
            report,
            ..
        } = self.split(input)?;
        Ok(Outcome {
            admin,
            user,
            report,
            ..outcome
        })
    }

    /// With an administrator's part alone.
    fn split(&self, input: &str) -> anyhow::Result<Outcome> {
        let apart = self.inject(input, true)?;
        Ok(Outcome {
            admin: objects(&write(&apart.for_admin)?),
            user: objects(&write(&apart.for_user)?),
            report: unwrapped(&apart.report.text(Next::Apply(&["admin.yaml".into()]), true)),
            ..Outcome::default()
        })
    }

    /// Every input that a test uses must also be stable under a second run.
    fn on(&self, input: &str) -> Outcome {
        let outcome = self.attempt(input).unwrap();
        assert_eq!(self.attempt(&outcome.yaml).unwrap().yaml, outcome.yaml);
        outcome
    }

    fn error(&self, input: &str) -> String {
        unwrapped(&format!("{:#}", self.attempt(input).unwrap_err()))
    }
}

impl Outcome {
    fn find(&self, kind: &str) -> &Value {
        of_kind(&self.objects, kind)
    }

    fn pod(&self) -> &Value {
        &self.find("Deployment")["spec"]["template"]["spec"]
    }
}

/// On one line, with single spaces.
fn unwrapped(report: &str) -> String {
    Vec::from_iter(report.replace("\\\n", "").split_whitespace()).join(" ")
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {:#?}", outline(objects)))
}

fn sidecar_args(objects: &[Value]) -> String {
    let args = of_kind(objects, "Deployment").pointer("/spec/template/spec/initContainers/0/args");
    Vec::from_iter(items(args).iter().map(text)).join(" ")
}

/// The rules that ClusterRoleBindings grant.
fn cluster_rules(objects: &[Value]) -> Vec<Value> {
    let bindings = objects
        .iter()
        .filter(|one| one["kind"] == "ClusterRoleBinding");
    let roles = bindings.flat_map(|binding| {
        let is_its = |role: &&Value| {
            role["kind"] == "ClusterRole" && role["metadata"]["name"] == binding["roleRef"]["name"]
        };
        objects.iter().find(is_its)
    });
    roles
        .flat_map(|role| items(role.get("rules")))
        .cloned()
        .collect()
}

fn objects(yaml: &str) -> Vec<Value> {
    let documents = yaml.split("---\n").skip(1);
    documents
        .map(|text| crate::yaml::tests::parse(text).unwrap())
        .collect()
}

/// `Kind namespace/name` for each object but the sidecar's files.
fn outline(objects: &[Value]) -> Vec<String> {
    let line = |object: &Value| {
        let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
        format!(
            "{kind} {}/{}",
            text(&metadata["namespace"]),
            text(&metadata["name"])
        )
    };
    let lines = objects.iter().map(line);
    lines
        .filter(|line| !line.ends_with("/operator-nsmux"))
        .collect()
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
