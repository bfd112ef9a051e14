use std::time::Instant;

use super::*;

const CONTROLLER: &str = "workflow-controller";
/// Its server watches these kinds of Argo Events.
const GRANTS: [&str; 2] = [
    "--grant read:eventsources.argoproj.io",
    "--grant read:sensors.argoproj.io",
];

impl Operator {
    async fn submit(&self, namespace: &str, name: &str) {
        let container = json!({"image": "localhost/sandbox:test", "command": ["true"]});
        let workflow = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name},
            "spec": {"entrypoint": "main", "templates": [{"name": "main", "container": container}]},
        });
        self.apply_as_tenant(namespace, workflow).await.ok();
    }

    async fn runs(&self, namespace: &str, name: &str) {
        let owner = "/metadata/ownerReferences/0/kind";
        self.wait_for(namespace, &format!("pod/{name}"), owner, "Workflow")
            .await;
    }

    async fn ignores(&self, namespace: &str, name: &str) {
        let workflow = self.get(namespace, &format!("workflow/{name}")).await;
        assert!(
            workflow["spec"].is_object() && workflow["status"].is_null(),
            "{workflow}"
        );
    }

    async fn add(&self, folder: &Path, namespace: &str) {
        let join = format!(
            "kubectl label namespace {namespace} tenant=workflows
             nsmux rbac --namespaces {namespace} admin.yaml | kubectl apply -f -"
        );
        self.shell("admin", folder, &join).await;
    }
}

/// The node has no images for its server, or for a Workflow's pod.
#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn argo_workflows_follows_a_label_through_a_join_a_leave_an_upgrade_and_the_uninstall() {
    let mut operator = Operator::new("argo-workflows").await;
    operator.set = "--namespace-selector=tenant=workflows".into();
    let (tenant, [outside, a, b]) = (&operator.tenant, operator.namespaces());
    let manifests = operator.kustomized("manifests/cluster-install").await;
    let image = "quay.io/argoproj/workflow-controller:latest";
    let manifests = with_local_image(&manifests, image, operator.name);
    let folder = operator.install_all(&manifests, &GRANTS).await;
    operator.add(&folder, a).await;
    operator.add(&folder, b).await;
    operator.is_ready(CONTROLLER).await;
    let pod = operator.pod_of(CONTROLLER).await["metadata"]["name"].take();
    let pod = pod.as_str().unwrap();
    for namespace in [outside, a, b] {
        operator.submit(namespace, "first").await;
    }
    operator.runs(a, "first").await;
    operator.runs(b, "first").await;
    operator.ignores(outside, "first").await;

    operator.add(&folder, outside).await;
    let start = Instant::now();
    operator.runs(outside, "first").await;
    eprintln!("a namespace joined in {:?}", start.elapsed());

    tenant
        .kubectl(&["label", "namespace", b, "tenant-"])
        .await
        .ok();
    let start = Instant::now();
    patiently("the leave", async || operator.has_namespaces(pod, 3).await).await;
    eprintln!("a namespace left in {:?}", start.elapsed());
    operator.submit(b, "second").await;
    operator.submit(a, "second").await;
    operator.runs(a, "second").await;
    operator.ignores(b, "second").await;

    // The next version has no server, whose name the install had.
    let is_of_server = |document: &&str| document.contains("name: argo-server");
    let next = Vec::from_iter(manifests.split("\n---\n").filter(|it| !is_of_server(it)));
    let folder = operator
        .upgrade(&next.join("\n---\n"), "--name=argo-server")
        .await;
    let servers_role = format!("clusterrole/nsmux-set:{}:argo-server", tenant.home);
    assert!(operator.get(a, &servers_role).await.is_null());
    operator.submit(a, "third").await;
    operator.runs(a, "third").await;
    assert_eq!(operator.pod_of(CONTROLLER).await["metadata"]["name"], pod);
    operator.assert_pod_never_restarted(CONTROLLER).await;
    let metrics = format!(
        "/api/v1/namespaces/{}/pods/{pod}:8002/proxy/metrics",
        tenant.home
    );
    let metrics = tenant.kubectl(&["get", "--raw", &metrics]).await.ok();
    let mut expiries = metrics
        .lines()
        .filter(|it| it.starts_with("nsmux_expired_total"));
    assert!(
        metrics.contains("nsmux_") && expiries.all(|line| line.ends_with(" 0")),
        "{metrics}"
    );

    let uninstall =
        format!("kubectl delete workflows --all -n {a}; kubectl delete -f install.yaml");
    operator.shell("deployer", &folder, &uninstall).await;
    operator.run_printed(&folder, "To uninstall").await;
    let ours = format!("nsmux/home={}", tenant.home);
    let rights = [
        "get",
        "clusterroles,clusterrolebindings,roles,rolebindings",
        "-A",
        "-l",
        &ours,
        "-o=name",
    ];
    assert_eq!(tenant.kubectl(&rights).await.ok(), "");
    // To the install, this namespace has been another tenant's since it left.
    operator.ignores(b, "second").await;
}
