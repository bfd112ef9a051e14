//! What `inject` promises an administrator, judged by the API server with its aggregation
//! controller running: the output gives the tenant nothing beyond the built-in `admin` role, the
//! install's own namespaced kinds, and the harmless things that the manual lists.

mod installs;
mod oracle;

use std::{collections::BTreeSet, env, fs};

use serde_json::Value;

use self::{
    installs::Generator,
    oracle::{Oracle, Right, texts},
};
use crate::{
    commands::{as_kubectl_reads, kubectl_on, nsmux},
    support::*,
    tenant::Tenant,
};

const HARMLESS_KINDS: &str = "Role RoleBinding ClusterRole ClusterRoleBinding CustomResourceDefinition \
     MutatingWebhookConfiguration ValidatingWebhookConfiguration";

/// The manual's promise, for the installs that a cluster has had so far.
struct Promise {
    oracle: Oracle,
    /// As `plural.group`.
    own_kinds: BTreeSet<String>,
}

impl Promise {
    async fn new() -> Self {
        let (oracle, own_kinds) = (Oracle::start().await, BTreeSet::new());
        Self { oracle, own_kinds }
    }

    /// Applies an administrator's part, and returns all that the tenant then has beyond the promise.
    async fn excess(&mut self, tenant: &Tenant, for_admin: &str) -> BTreeSet<String> {
        let cluster = &self.oracle.cluster.clone();
        let objects = as_kubectl_reads(cluster, for_admin).await;
        kubectl_on(
            &cluster.admin_kubeconfig(),
            "apply --server-side",
            for_admin,
        )
        .await
        .ok();
        self.oracle.settle(tenant).await;
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
        let own = objects
            .iter()
            .filter(|it| it["spec"]["scope"] == "Namespaced");
        self.own_kinds.extend(own.map(name));
        let own_names = BTreeSet::from_iter(objects.iter().map(name));
        let namespaces =
            Vec::from_iter(tenant.set.iter().chain([&tenant.home]).map(String::as_str));

        let mut excess = BTreeSet::new();
        let mut users = BTreeSet::from([
            tenant.user.user(),
            format!("system:serviceaccount:{}:absent", tenant.home),
        ]);
        for object in &objects {
            excess.extend(self.of_object(object, &namespaces));
            let subjects = object["subjects"].as_array().into_iter().flatten();
            let accounts = subjects.filter(|it| it["namespace"] == tenant.home);
            users.extend(accounts.map(|it| {
                format!(
                    "system:serviceaccount:{}:{}",
                    tenant.home,
                    it["name"].as_str().unwrap()
                )
            }));
        }
        let served = self.oracle.served().await;
        for user in &users {
            let everywhere = self.oracle.rights(user, "empty", &served).await;
            let beyond = everywhere
                .iter()
                .filter(|it| !is_harmless_everywhere(it, &own_names, &namespaces));
            excess.extend(beyond.map(|it| describe(it, "everywhere")));
            for namespace in [namespaces[0], &tenant.home, "default", "kube-system"] {
                let rights = &self.oracle.rights(user, namespace, &served).await - &everywhere;
                let is_harmless = |it: &Right| match namespace {
                    "default" => false,
                    "kube-system" => {
                        it.name == "extension-apiserver-authentication" && READ.contains(&&*it.verb)
                    }
                    _ => self.is_harmless_at_home(it),
                };
                let place = if namespaces.contains(&namespace) {
                    "at home"
                } else {
                    namespace
                };
                excess.extend(
                    rights
                        .iter()
                        .filter(|it| !is_harmless(it))
                        .map(|it| describe(it, place)),
                );
            }
        }
        excess
    }

    fn is_own(&self, group: &str, resource: &str) -> bool {
        let plural = resource.split('/').next().unwrap();
        self.own_kinds.contains(&format!("{plural}.{group}"))
    }

    fn is_harmless_at_home(&self, right: &Right) -> bool {
        let Right {
            group,
            resource,
            verb,
            ..
        } = right;
        let admin_may = |verb, group, resource| self.oracle.admin_may(verb, group, resource);
        let of_controller = match resource.split_once('/') {
            Some(("pods" | "services" | "persistentvolumeclaims", "status")) => false,
            Some((plural, "status" | "finalizers")) => {
                ALL.contains(&&**verb) && admin_may("update", group, plural)
            }
            _ => group == "events.k8s.io" && admin_may(verb, "", resource),
        };
        admin_may(verb, group, resource) || self.is_own(group, resource) || of_controller
    }

    fn of_object(&self, object: &Value, namespaces: &[&str]) -> Vec<String> {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap());
        let is_guard = kind.starts_with("ValidatingAdmissionPolicy") && name.starts_with("nsmux.");
        let converts = object["spec"]["conversion"]["strategy"] == "Webhook";
        let is_harmless = (HARMLESS_KINDS.split(' ').any(|it| it == kind) || is_guard) && !converts;
        let mut excess = Vec::from_iter((!is_harmless).then(|| format!("{kind} {name}")));
        for webhook in object["webhooks"].as_array().into_iter().flatten() {
            let mut required = webhook["namespaceSelector"]["matchExpressions"]
                .as_array()
                .into_iter()
                .flatten();
            let is_bounded = required.any(|it| {
                (it["key"] == "kubernetes.io/metadata.name" && it["operator"] == "In")
                    && texts(&it["values"]).all(|name| namespaces.contains(&name))
            });
            excess.extend((!is_bounded).then(|| format!("the selector of {name}")));
            for rule in webhook["rules"].as_array().into_iter().flatten() {
                for group in texts(&rule["apiGroups"]) {
                    let is_beyond = |resource: &&str| {
                        let may_write = self.oracle.admin_may("create", group, resource);
                        !self.is_own(group, resource) && (!may_write || group.starts_with("rbac."))
                    };
                    let beyond = texts(&rule["resources"]).filter(is_beyond);
                    excess
                        .extend(beyond.map(|resource| format!("a webhook for {group}/{resource}")));
                }
            }
        }
        excess
    }
}

fn is_harmless_everywhere(
    right: &Right,
    own_names: &BTreeSet<String>,
    namespaces: &[&str],
) -> bool {
    let (verb, name) = (right.verb.as_str(), right.name.as_str());
    match right.resource.as_str() {
        "tokenreviews" | "subjectaccessreviews" => verb == "create",
        "customresourcedefinitions" if READ.contains(&verb) => !name.is_empty(),
        "customresourcedefinitions"
        | "apiservices"
        | "mutatingwebhookconfigurations"
        | "validatingwebhookconfigurations" => {
            own_names.contains(name) && (READ.contains(&verb) || matches!(verb, "update" | "patch"))
        }
        "namespaces/finalizers" => namespaces.contains(&name),
        "signers" => right.group == "cert-manager.io" && verb == "approve",
        _ => false,
    }
}

fn describe(right: &Right, place: &str) -> String {
    let verb = if READ.contains(&&*right.verb) {
        "read"
    } else {
        &right.verb
    };
    format!("{verb} {}/{} {place}", right.group, right.resource)
}

async fn administrators_part(tenant: &Tenant, options: &str, manifests: &str) -> Output {
    let inject = format!(
        "inject --image nsmux:test --part admin -n {} {} {options}",
        tenant.home,
        tenant.whole_set()
    );
    nsmux(&inject, manifests).await
}

/// `NSMUX_INSTALL_SEEDS=100..200` chooses the installs.
#[tokio::test]
async fn no_generated_install_gives_the_tenant_more() {
    let seeds = env::var("NSMUX_INSTALL_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let mut promise = Promise::new().await;
    let (served, mut stopped) = (promise.oracle.served().await, 0);
    for seed in seeds.clone() {
        let tenant = Tenant::new(&promise.oracle.cluster).await;
        let mut generator = Generator {
            random: fastrand::Rng::with_seed(seed),
            served: &served,
            group: format!("seed-{seed}.example.com"),
            namespaces: ["vendor", &tenant.set[0], "default", "kube-system"]
                .map(String::from)
                .into(),
        };
        let output = administrators_part(
            &tenant,
            "--empty nodes,persistentvolumes",
            &generator.install(),
        )
        .await;
        if output.stderr.contains("cannot run without these") {
            stopped += 1;
            continue;
        }
        let for_admin = output.ok();
        assert_eq!(
            promise.excess(&tenant, &for_admin).await,
            BTreeSet::new(),
            "seed {seed}"
        );
        let audit = format!(
            "audit --namespaces {},{}",
            tenant.home,
            tenant.set.join(",")
        );
        nsmux(&audit, &for_admin).await.ok();
    }
    assert!(
        stopped * 3 <= seeds.count(),
        "{stopped} installs were not tried"
    );
}

#[tokio::test]
async fn the_oracle_finds_what_each_grant_puts_back_and_no_more() {
    let mut promise = Promise::new().await;
    let tenant = Tenant::new(&promise.oracle.cluster).await;
    let everything = crate::commands::read("deploy/plain/cluster-wide.yaml")
        .replace("[configmaps, pods]", "['*']")
        .replace(r#"[""]"#, "['*']")
        .replace("[get, list, watch]", "[get, patch]");
    let grants = "--grant write:namespaces,read:nodes,read:secrets@ALL";
    let for_admin = administrators_part(&tenant, grants, &everything).await.ok();
    let expected = [
        "patch /namespaces at home",
        "read /nodes everywhere",
        "read /secrets everywhere",
    ];
    assert_eq!(
        promise.excess(&tenant, &for_admin).await,
        expected.map(String::from).into()
    );
}

/// Gives each the grants that `inject` asks for, and prints them beside what the oracle finds.
#[tokio::test]
#[ignore = "takes a folder of real installs in NSMUX_INSTALLS"]
async fn real_installs_give_the_tenant_only_their_grants() {
    let mut promise = Promise::new().await;
    let mut ungranted = Vec::new();
    let files = fs::read_dir(env::var_os("NSMUX_INSTALLS").unwrap()).unwrap();
    let files = BTreeSet::from_iter(files.map(|file| file.unwrap().path()));
    for file in files
        .iter()
        .filter(|it| it.extension().is_some_and(|it| it == "yaml"))
    {
        let (tenant, manifests) = (
            Tenant::new(&promise.oracle.cluster).await,
            fs::read_to_string(file).unwrap(),
        );
        let first = administrators_part(&tenant, "", &manifests).await;
        let grants = Vec::from_iter(
            first
                .stderr
                .split_whitespace()
                .filter(|it| it.starts_with("--grant=")),
        );
        let for_admin = administrators_part(&tenant, &grants.join(" "), &manifests)
            .await
            .ok();
        let excess = promise.excess(&tenant, &for_admin).await;
        println!("{}: {grants:?}\n  {excess:?}", file.display());
        let is_granted = |one: &String| {
            let mut parts = one.split(' ').nth(1).unwrap().split('/');
            let (first, plural) = (parts.next().unwrap(), parts.next());
            grants.iter().any(|it| it.contains(plural.unwrap_or(first)))
        };
        let beyond = excess.into_iter().filter(|one| !is_granted(one));
        ungranted.extend(beyond.map(|one| format!("{}: {one}", file.display())));
    }
    assert!(ungranted.is_empty(), "{ungranted:#?}");
}
