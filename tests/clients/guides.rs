//! The README, the laptop guide and the recipes, as written. The pod suite follows the operator guide.

use std::{fs, io::Write, os::unix::fs::symlink, path::PathBuf, process::Command};

use serde_json::{Value, json};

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
async fn the_recipes_work_as_written() {
    let reader = Reader::new().await;
    reader.follow(steps("docs/recipes.md", "")).await;

    for program in [
        "conda/bin/node",
        "javascript/node_modules/.bin/kubernetes-mcp-server",
    ] {
        let program = installed(program);
        symlink(
            &program,
            reader.home.join("bin").join(program.file_name().unwrap()),
        )
        .unwrap();
    }
    let page = read("docs/recipes.md");
    let (_, block) = page.split_once("```json\n").unwrap();
    let config: Value = serde_json::from_str(block.split("```").next().unwrap()).unwrap();
    let server = &config["mcpServers"]["kubernetes"];
    let words = [&server["command"]]
        .into_iter()
        .chain(server["args"].as_array().unwrap());
    let line = Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ");

    // An assistant's side of the protocol. Its end of the pipe stays open.
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
    }});
    let requests = reader.home.join("requests");
    fs::write(&requests, format!("{hello}\n")).unwrap();
    let server = Process::spawn(&mut reader.shell(&format!("tail -n +1 -f requests | {line}")));
    server.printed("serverInfo").await;
    let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "pods_list", "arguments": {}}});
    let mut pipe = fs::File::options().append(true).open(&requests).unwrap();
    writeln!(pipe, "{ready}\n{call}").unwrap();
    server.printed(r#""id":2"#).await;
    let answer = server.stdout();
    assert!(
        answer.contains("team-a") && answer.contains("team-b"),
        "{answer}"
    );
    assert!(!answer.contains("hidden"), "{answer}");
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
