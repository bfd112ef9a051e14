//! The README and the laptop guide, as written. The pod suite follows the operator guide.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use serde_json::json;

use crate::{
    commands::read,
    page::{Step, steps},
    programs::{installed, isolated},
    support::*,
    tenant::rules_of_admin,
};

/// Someone who holds `admin` in the manual's namespaces, with a home and programs of their own.
struct Reader {
    cluster: Cluster,
    home: PathBuf,
}

impl Reader {
    async fn new() -> Self {
        let cluster = Cluster::private().await;
        let admin = cluster.admin();
        for namespace in ["ops", "team-a", "team-b", "others"] {
            cluster.create_namespace(namespace, json!({})).await;
        }
        for (namespace, name) in [("team-a", "web"), ("team-b", "db"), ("others", "hidden")] {
            admin.create(PODS, namespace, pod(name)).await;
            let container = json!({"name": "app", "ready": true, "state": {"running": {}}});
            let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
            admin
                .patch(PODS, namespace, &format!("{name}/status"), status)
                .await;
        }
        let account = Account::create(&cluster, "team-a", "reader").await;
        account
            .grant_rules(&["ops", "team-a", "team-b"], rules_of_admin(&cluster).await)
            .await;

        let home = scratch();
        for folder in [".kube", "bin"] {
            fs::create_dir(home.join(folder)).unwrap();
        }
        fs::copy(account.kubeconfig(), home.join(".kube/config")).unwrap();
        for program in [
            Nsmux::binary(),
            &cluster.assets().kubectl,
            &installed("conda/bin/helm"),
        ] {
            symlink(program, home.join("bin").join(program.file_name().unwrap())).unwrap();
        }
        Self { cluster, home }
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = isolated("bash");
        shell
            .args(["-euo", "pipefail", "-c", line])
            .current_dir(&self.home);
        let path = format!("{}/bin:/usr/bin:/bin", self.home.display());
        // This machine may have a use for the default ports.
        shell.envs([("PATH", path.as_str()), ("NSMUX_FREE_PORTS", "true")]);
        shell.env("HOME", &self.home);
        shell
    }

    async fn follow(&self, steps: impl IntoIterator<Item = Step>) {
        let mut terminals = Vec::new();
        for step in steps {
            let mut shell = self.shell(&step.command);
            if step.is_administrators() {
                shell.env("KUBECONFIG", self.cluster.admin_kubeconfig());
            }
            let process = Process::spawn(&mut shell);
            if step.command.contains("# in one terminal") {
                let kubeconfig = self.home.join(".nsmux/kubeconfig");
                until("the kubeconfig", async || kubeconfig.exists()).await;
                terminals.push(process);
            } else if step.command.contains("# in another") {
                process.printed("web").await;
                process.printed("db").await;
            } else {
                step.check(&process.output().await);
            }
        }
    }
}

#[tokio::test]
async fn the_laptop_guide_works_as_written() {
    Reader::new()
        .await
        .follow(steps("docs/laptop.md", ""))
        .await;
}

#[tokio::test]
async fn the_examples_of_the_readme_work_as_written() {
    let reader = Reader::new().await;
    let vendor = read("deploy/plain/cluster-wide.yaml").replace("operators", "ops");
    fs::write(reader.home.join("vendor.yaml"), vendor).unwrap();
    // CI runs cargo's commands itself, and the benchmark has tests of its own.
    let is_example = |step: &Step| {
        !["cargo ", "nsmux bench"]
            .iter()
            .any(|start| step.command.starts_with(start))
    };
    reader
        .follow(steps("README.md", "").into_iter().filter(is_example))
        .await;
    let sidecar = "kubectl get deployment operator -n ops -o 'jsonpath={..initContainers[0].name}'";
    assert_eq!(run(&mut reader.shell(sidecar)).await.ok(), "nsmux");
}
