//! The examples in deploy/, run by kustomize, Helm and Flux, and as Argo CD runs a plugin.
//!
//! An administrator applies one part of each, and a tenant who holds `admin` the other. Then the
//! sidecar must serve the set on the rights that the install gave it.

mod argo_cd;
mod flux;
mod helm;
mod kustomize;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{
    commands::{
        as_kubectl_reads, assert_fails_saying, kubectl_on, nsmux, read, repository,
        serve_as_sidecar, unwrapped,
    },
    page::{Step, steps},
    programs::{installed, isolated},
    support::*,
    tenant::Tenant,
};

/// The folders of the two versions. kustomize and flux lie beside the first.
const HELM_3: &str = "gitops/bin";
const HELM_4: &str = "conda/bin";

const PAGE: &str = "docs/gitops.md";

/// Runs a line of shell in a folder, with nsmux, kubectl and this Helm on its `PATH`.
fn shell(cluster: &Cluster, helm: &str, folder: &Path, line: &str) -> Command {
    let beside = |program: &Path| program.parent().unwrap().to_owned();
    let first = [
        beside(Nsmux::binary()),
        beside(&cluster.assets().kubectl),
        installed(helm),
        installed(HELM_3),
        repository("deploy/argocd"),
    ];
    let inherited = env::var_os("PATH").unwrap();
    let path = env::join_paths(first.into_iter().chain(env::split_paths(&inherited)));
    let mut command = isolated("bash");
    command
        .env("PATH", path.unwrap())
        .env("NSMUX_IMAGE", "registry.example/nsmux:0.2.0")
        .args(["-euo", "pipefail", "-c", line])
        .current_dir(folder);
    command
}

fn write(folder: &Path, file: &str, text: &str) {
    let path = folder.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

impl Tenant {
    async fn shared() -> Self {
        Self::new(&Cluster::shared().await).await
    }

    /// With this tenant's namespaces in place of the examples'.
    fn adopt(&self, example: &str) -> String {
        (example.replace("operators", &self.home))
            .replace("team-a", &self.set[0])
            .replace("team-b", &self.set[1])
    }

    /// A copy of a folder of the repository, [adopted](Self::adopt).
    fn copy(&self, folder: &str, to: PathBuf) -> PathBuf {
        for entry in fs::read_dir(repository(folder)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let path = format!("{folder}/{name}");
            if repository(&path).is_dir() {
                self.copy(&path, to.join(name));
            } else {
                write(
                    &to,
                    &name,
                    &self.adopt(&fs::read_to_string(repository(&path)).unwrap()),
                );
            }
        }
        to
    }

    /// A folder in which the manual's commands find their files.
    fn checkout(&self) -> PathBuf {
        let folder = scratch();
        self.copy("deploy", folder.join("deploy"));
        self.copy("tests/clients/chart", folder.join("chart"));
        folder
    }

    async fn follow(&self, steps: &[Step], helm: &str, folder: &Path) {
        for step in steps {
            let mut command = shell(&self.cluster, helm, folder, &self.adopt(&step.command));
            let kubeconfig = if step.is_administrators() {
                self.cluster.admin_kubeconfig()
            } else {
                self.user.kubeconfig()
            };
            step.check(&run(command.env("HOME", folder).env("KUBECONFIG", kubeconfig)).await);
        }
    }

    async fn apply_parts(&self, for_admin: &str, for_tenant: &str) {
        let administrator = self.cluster.admin_kubeconfig();
        kubectl_on(&administrator, "apply --server-side", for_admin)
            .await
            .ok();
        kubectl_on(&self.user.kubeconfig(), "apply", for_tenant)
            .await
            .ok();
        self.assert_the_sidecar_serves_the_set().await;
    }

    /// Takes the sidecar's flags and account from the Deployment that the cluster has.
    async fn assert_the_sidecar_serves_the_set(&self) {
        let admin = self.cluster.admin();
        let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", self.home);
        let name = &admin.list(&deployments).await["items"][0]["metadata"]["name"];
        let deployment = format!("{deployments}/{}", name.as_str().unwrap());
        let deployment = admin.get(&deployment).await.ok();
        let account = &deployment["spec"]["template"]["spec"]["serviceAccountName"];
        let account = Account::existing(&self.cluster, &self.home, account.as_str().unwrap()).await;
        // The authorizer learns of bindings in the order of their writes.
        account.grant(&[&self.home], &[], READ).await;
        for namespace in self.set.iter().chain([&self.home]) {
            admin.create(CONFIGMAPS, namespace, named("x")).await;
        }
        assert_eq!(account.client().get(&CONFIGMAPS.all()).await.status, 403);
        let files = format!("{}-nsmux", name.as_str().unwrap());
        let files = admin.get(&CONFIGMAPS.object(&self.home, &files)).await.ok();
        let manifests = format!("{deployment}{files}");
        let sidecar = serve_as_sidecar(&self.cluster, &manifests, &account).await;
        let mut seen = keys(&sidecar.client().list(&CONFIGMAPS.all()).await);
        seen.retain(|key| key.ends_with("/x"));
        let mut expected = Vec::from_iter(
            self.set
                .iter()
                .chain([&self.home])
                .map(|it| format!("{it}/x")),
        );
        expected.sort();
        assert_eq!(seen, expected);
    }

    /// Sorted, and without the label that hashes the order of keys.
    async fn objects(&self, manifests: &str) -> Vec<Value> {
        let mut objects = as_kubectl_reads(&self.cluster, manifests).await;
        for object in &mut objects {
            if let Some(Value::Object(labels)) = object.pointer_mut("/metadata/labels") {
                labels.remove("nsmux/revision");
            }
        }
        objects.sort_by_key(|object| format!("{} {}", object["kind"], key(object)));
        objects
    }
}
