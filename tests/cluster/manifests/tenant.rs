//! A tenant who holds the built-in `admin` role, and an administrator who applies their file.

use std::fs;

use serde_json::Value;

use super::commands::{kubectl_on, nsmux};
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

    pub async fn inject(&self, manifests: &str, set: &[String]) -> Files {
        let file = scratch().join("admin.yaml");
        let inject = format!(
            "inject --image nsmux:test -n {} --namespaces {} --admin-output {} --admin-roles --stand-ins {}",
            self.home,
            set.join(","),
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

    /// Runs the command that the administrator's file ends its report with.
    pub async fn approve(&self, files: &Files) -> Output {
        let mut lines = files.for_admin.lines();
        let command = lines
            .find_map(|line| line.strip_prefix("#   kubectl "))
            .unwrap();
        let mut last = None;
        for step in command.split(" && kubectl ") {
            let args = step.split(' ').map(|word| word.trim_matches('\''));
            let output = run(&mut kubectl(self.cluster.admin_kubeconfig(), args)).await;
            if !output.status.success() {
                return output;
            }
            last = Some(output);
        }
        last.unwrap()
    }

    /// Returns the operator's account, once its Roles are in effect.
    pub async fn install(&self, manifests: &str) -> (Account, Files) {
        let files = self.inject(manifests, &self.set).await;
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
