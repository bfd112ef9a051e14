//! A person's day: `namespaces`, `use`, `check` and `kubectl nsmux`.

mod absence;
mod choosing;
mod discovery;
mod identity;
mod plugin;
mod remembered;

use std::{os::unix::fs::symlink, process::Command};

use super::*;

/// Someone with a ConfigMap in each of four namespaces. They may write in `a`, read in `b` and
/// `c`, and do nothing in `z`. Their kubeconfig has contexts for `a`, `b` and `z`.
struct Person {
    cluster: Cluster,
    account: Account,
    namespaces: [String; 4],
    home: PathBuf,
}

impl Person {
    async fn new() -> Self {
        let cluster = Cluster::shared().await;
        let namespaces = cluster.namespaces(["a", "b", "c", "z"]).await;
        let account = cluster.account().await;
        account.grant(&namespaces[..1], &[CONFIGMAPS], ALL).await;
        account.grant(&namespaces[1..3], &[CONFIGMAPS], READ).await;
        for (namespace, name) in namespaces.iter().zip(["a", "b", "c", "z"]) {
            cluster
                .admin()
                .create(CONFIGMAPS, namespace, named(name))
                .await;
        }
        let home = scratch();
        for folder in [".kube", "bin"] {
            fs::create_dir(home.join(folder)).unwrap();
        }
        symlink(&cluster.assets().kubectl, home.join("bin/kubectl")).unwrap();
        for name in ["nsmux", "kubectl-nsmux", "kubectl_complete-nsmux"] {
            symlink(Nsmux::binary(), home.join("bin").join(name)).unwrap();
        }
        let person = Self {
            cluster,
            account,
            namespaces,
            home,
        };
        person.aim_at(person.cluster.address());
        person
    }

    fn aim_at(&self, server: SocketAddr) {
        let mut config = yaml(&self.account.kubeconfig_via(server));
        let [a, b, _, z] = &self.namespaces;
        let context = |(name, namespace)| json!({"name": name, "context": {"cluster": "test", "user": "test", "namespace": namespace}});
        config["contexts"] =
            Vec::from([("test", a), ("other", b), ("closed", z)].map(context)).into();
        fs::write(self.home.join(".kube/config"), config.to_string()).unwrap();
    }

    /// A shell's command line, in which `$a` and so on are the namespaces.
    fn command(&self, line: &str) -> Command {
        let path = format!(
            "{}/bin:{}",
            self.home.display(),
            std::env::var("PATH").unwrap()
        );
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).current_dir(&self.home).env_clear();
        shell.env("HOME", &self.home).env("PATH", path);
        shell.envs(["a", "b", "c", "z"].into_iter().zip(&self.namespaces));
        shell
    }

    async fn shell(&self, line: &str) -> Output {
        run(&mut self.command(line)).await
    }

    /// The line must fail, and say these words on stderr.
    async fn fails(&self, line: &str, words: &str) -> Output {
        let output = self.shell(line).await;
        let has_failed = !output.status.success() && output.stderr.contains(words);
        assert!(has_failed, "{line}: no {words:?} in {output:?}");
        output
    }

    /// Its output with single spaces, and with the namespaces by their short names.
    async fn lines(&self, line: &str) -> Vec<String> {
        let prefix = self.namespaces[0].strip_suffix('a').unwrap();
        let output = self.shell(line).await.ok().replace(prefix, "");
        let lines = output
            .lines()
            .filter(|line| !line.contains("marker.example.com"));
        Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    }

    /// Each namespace that `nsmux namespaces` shows, with how it was found, and if that is all.
    async fn found(&self) -> (Vec<String>, bool) {
        let answer = self
            .lines("nsmux namespaces -o json | tr -d '\n' | sed s/marker.example/m/g")
            .await;
        let answer: Value = serde_json::from_str(&answer[0]).unwrap();
        assert_eq!(answer["user"], self.account.user());
        let describe =
            |place: &Value| format!("{} {}", place["name"], place["foundBy"]).replace('"', "");
        let found = answer["namespaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe);
        (found.collect(), answer["complete"] == true)
    }
}

const NAMES: &str = "get configmaps -A -o=jsonpath={..metadata.name}";
