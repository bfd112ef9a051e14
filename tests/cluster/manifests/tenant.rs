//! A tenant who holds the built-in `admin` role, and an administrator who applies their file.

use std::{env, fs, process::Command};

use serde_json::Value;

use super::commands::{kubectl_on, nsmux, printed_command};
use crate::support::*;

pub struct Tenant {
    pub cluster: Cluster,
    pub user: Account,
    pub home: String,
    pub set: [String; 2],
}

/// What `inject` makes.
pub struct Files {
    pub for_user: String,
    pub for_admin: String,
}

impl Tenant {
    pub async fn new(cluster: &Cluster) -> Self {
        let [home, a, b] = cluster.namespaces(["home", "a", "b"]).await;
        let user = cluster.account().await;
        user.grant_rules(&[&home, &a, &b], rules_of_admin(cluster).await)
            .await;
        Self {
            cluster: cluster.clone(),
            user,
            home,
            set: [a, b],
        }
    }

    pub fn webhook_operator(&self, name: &str) -> String {
        let manifests = include_str!("webhook-operator.yaml");
        manifests.replace("NAME", name).replace("HOME", &self.home)
    }

    pub async fn inject(&self, manifests: &str, options: &str) -> Files {
        let file = scratch().join("admin.yaml");
        let inject = format!(
            "inject --image nsmux:test -n {} --admin-output {} {options} {}",
            self.home,
            file.display(),
            if has_policies(&self.cluster) {
                ""
            } else {
                "--no-policies"
            }
        );
        Files {
            for_user: nsmux(&inject, manifests).await.ok(),
            for_admin: fs::read_to_string(file).unwrap(),
        }
    }

    /// The option that gives the whole set.
    pub fn whole_set(&self) -> String {
        format!("--namespaces={}", self.set.join(","))
    }

    /// Runs the command for applying that heads the administrator's file.
    pub async fn approve(&self, files: &Files) -> Output {
        let command = printed_command(&files.for_admin, "An administrator runs");
        self.as_administrator(&command).await
    }

    pub async fn as_administrator(&self, line: &str) -> Output {
        let programs = [Nsmux::binary(), &self.cluster.assets().kubectl];
        let path = env::join_paths(programs.map(|program| program.parent().unwrap()));
        let mut shell = Command::new("/bin/sh");
        shell
            .env_clear()
            .env("PATH", path.unwrap())
            .env("HOME", scratch());
        shell.env("KUBECONFIG", self.cluster.admin_kubeconfig());
        run(shell.args(["-ec", line])).await
    }

    /// Returns the operator's account, once its Roles are in effect.
    pub async fn install(&self, manifests: &str, options: &str) -> (Account, Files) {
        let options = format!("{} {options}", self.whole_set());
        let files = self.inject(manifests, &options).await;
        self.approve(&files).await.ok();
        kubectl_on(&self.user.kubeconfig(), "apply", &files.for_user)
            .await
            .ok();
        let operator = Account::existing(&self.cluster, &self.home, "operator").await;
        // The authorizer learns of bindings in the order of their writes.
        operator.grant_cluster(&[], READ).await;
        operator.grant(&[&self.home], &[], READ).await;
        (operator, files)
    }

    pub async fn check(&self, manifests: &str, options: &str) -> Output {
        let kubeconfig = self.user.kubeconfig();
        let check = format!("check --kubeconfig {} {options} -", kubeconfig.display());
        nsmux(&check, manifests).await
    }
}

/// What the webhook operator of this name cannot run without.
pub fn grants_for(name: &str, cluster: &Cluster) -> String {
    let mut grants = format!(
        "--grant conversion/widgets.{name}.example.com,apiservice/v1.api.{name}.example.com"
    );
    if !has_policies(cluster) {
        grants += ",unguarded:mutatingwebhookconfigurations,unguarded:customresourcedefinitions,unguarded:apiservices";
    }
    grants
}

pub fn has_policies(cluster: &Cluster) -> bool {
    cluster.minor() >= 30
}

/// Without a controller manager, `admin` itself is empty.
pub async fn rules_of_admin(cluster: &Cluster) -> Value {
    let mut rules = Vec::new();
    for part in ["view", "edit", "admin"] {
        let path = CLUSTER_ROLES.object("", &format!("system:aggregate-to-{part}"));
        let role = cluster.admin().get(&path).await.ok();
        rules.extend_from_slice(role["rules"].as_array().unwrap());
    }
    rules.into()
}
