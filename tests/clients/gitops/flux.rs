use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::*;
use crate::{servers::backend, tenant::rules_of_admin};

fn render() -> String {
    Vec::from_iter(steps(PAGE, "Flux").into_iter().map(|step| step.command)).join("\n")
}

const SOURCES: Kind = Kind::new(
    "source.toolkit.fluxcd.io",
    "v1",
    "gitrepositories",
    "GitRepository",
);
const KUSTOMIZATIONS: Kind = Kind::new(
    "kustomize.toolkit.fluxcd.io",
    "v1",
    "kustomizations",
    "Kustomization",
);

/// A cluster with Flux's kinds and the example's objects, and a repository with the two parts.
struct Flux {
    tenant: Tenant,
    repository: PathBuf,
}

impl Flux {
    async fn on(cluster: Cluster) -> Self {
        let tenant = Tenant::new(&cluster).await;
        let repository = tenant.copy("deploy/flux", scratch());
        tenant.copy("tests/clients/chart", repository.join("chart"));
        let flux = Self { tenant, repository };
        let install = "flux install --export --components source-controller,kustomize-controller";
        for object in as_kubectl_reads(&cluster, &flux.sh(install).await).await {
            match object["kind"].as_str() {
                Some("CustomResourceDefinition") => cluster.install_crd(object).await,
                Some("Namespace") => drop(cluster.admin().create(NAMESPACES, "", object).await),
                _ => {}
            }
        }
        flux.sh("kubectl apply --validate=strict -f admin.yaml -f tenant.yaml")
            .await;
        flux.sh(&render()).await;
        flux
    }

    async fn sh(&self, line: &str) -> String {
        let cluster = &self.tenant.cluster;
        let mut command = shell(cluster, HELM_3, &self.repository, &self.tenant.adopt(line));
        run(command.env("KUBECONFIG", cluster.admin_kubeconfig()))
            .await
            .ok()
    }

    /// The namespace and name of each part's source and Kustomization.
    fn parts(&self) -> [(&str, &str); 2] {
        [
            ("flux-system", "operator-admin"),
            (&self.tenant.home, "operator"),
        ]
    }

    /// Offers the repository as Flux's source controller would, and waits until it is applied.
    async fn publish(&self, revision: &str) {
        self.sh("tar -czf artifact admin tenant").await;
        let archive = fs::read(self.repository.join("artifact")).unwrap();
        let sum = digest(&SHA256, &archive);
        let sum = String::from_iter(sum.as_ref().iter().map(|byte| format!("{byte:02x}")));
        let artifact = json!({
            "url": format!("http://127.0.0.1:{}", backend(archive).await), "path": "artifact",
            "digest": format!("sha256:{sum}"), "revision": revision, "lastUpdateTime": "2026-01-01T00:00:00Z",
        });
        let admin = self.tenant.cluster.admin();
        for (namespace, name) in self.parts() {
            let status = json!({"status": {"artifact": artifact}});
            admin
                .patch(SOURCES, namespace, &format!("{name}/status"), status)
                .await;
            until(&format!("{name} to apply {revision}"), async || {
                let kustomization = admin.get(&KUSTOMIZATIONS.object(namespace, name)).await;
                kustomization.ok()["status"]["lastAppliedRevision"] == revision
            })
            .await;
        }
    }
}

/// The `flux` command builds a Kustomization with the code that Flux's controller uses.
#[tokio::test]
async fn flux_builds_the_two_parts_into_a_working_install() {
    let flux = Flux::on(Cluster::shared().await).await;
    let mut built = Vec::new();
    for (namespace, name) in flux.parts() {
        let which = format!("kustomization {name} -n {namespace}");
        let path = format!("kubectl get {which} -o 'jsonpath={{.spec.path}}'");
        built.push(
            flux.sh(&format!("flux build {which} --path $({path})"))
                .await,
        );
    }
    for object in flux.tenant.objects(&built[0]).await {
        let prune = &object["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"];
        assert_eq!(
            prune == "disabled",
            object["kind"] == "CustomResourceDefinition",
            "{object}"
        );
    }
    flux.tenant.apply_parts(&built[0], &built[1]).await;
}

#[tokio::test]
#[ignore = "builds Flux's kustomize-controller, which takes five minutes of CPU"]
async fn the_controller_applies_both_parts_and_prunes_a_namespace_that_leaves_but_no_crd() {
    let mut build = Command::new(repository("tests/pod/operators/install"));
    assert!(
        build
            .arg("kustomize-controller")
            .status()
            .unwrap()
            .success()
    );
    let cluster = Cluster::private().await;
    let flux = Flux::on(cluster.clone()).await;
    let rules = json!({"rules": rules_of_admin(&cluster).await});
    cluster
        .admin()
        .patch(CLUSTER_ROLES, "", "admin", rules)
        .await;
    let mut controller = isolated(assets::cache().join("operators/kustomize-controller/program"));
    controller.args([
        "--metrics-addr=0",
        "--health-addr=0",
        "--no-cross-namespace-refs",
    ]);
    let _controller = Process::spawn(controller.env("KUBECONFIG", cluster.admin_kubeconfig()));

    flux.publish("first").await;
    flux.tenant.assert_the_sidecar_serves_the_set().await;
    let in_the_second = "kubectl get roles,rolebindings -n team-b -l nsmux/home -o name";
    assert_eq!(flux.sh(in_the_second).await.lines().count(), 2);

    flux.sh(&render()
        .replace(",team-b", " --assume-optional")
        .replace("--include-crds", ""))
        .await;
    flux.publish("second").await;
    assert_eq!(flux.sh(in_the_second).await, "");
    flux.sh("kubectl get gadgets.operators.example.com").await;
}
