//! CI leaves these out, to save their builds.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// A Deployment or a Rollout of pods that only sleep.
fn workload(api_version: &str, kind: &str, version: &str) -> Value {
    let labels = json!({"app": "web"});
    json!({
        "apiVersion": api_version, "kind": kind,
        "metadata": {"name": "web", "annotations": {"reloader.stakater.com/auto": "true"}},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": "web", "image": "localhost/sandbox:test",
                "env": [{"name": "VERSION", "value": version}],
                "envFrom": [{"configMapRef": {"name": "first"}}],
            }],
        }}},
    })
}

impl Operator {
    async fn render(&self, chart: &str, values: &[&str]) -> String {
        let clients = script("../clients/install").output().unwrap();
        assert!(clients.status.success(), "{clients:?}");
        let clients = PathBuf::from(str::from_utf8(&clients.stdout).unwrap().trim());
        let mut helm = Command::new(clients.join("conda/bin/helm"));
        helm.args([
            "template",
            self.name,
            "--include-crds",
            "--namespace",
            &self.tenant.home,
        ]);
        helm.arg(self.module.join(chart)).args(values);
        run(helm.env("HOME", scratch())).await.ok()
    }

    async fn logs(&self) -> String {
        let pods = self.get(&self.tenant.home, "pods").await;
        let pod = &pods["items"][0];
        let [name, container] = ["/metadata/name", "/spec/containers/0/name"]
            .map(|pointer| pod.pointer(pointer).unwrap().as_str().unwrap());
        self.tenant.logs(name, container).await
    }
}

#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn reloader_restarts_a_deployment_when_its_config_map_changes() {
    let operator = Operator::new("reloader").await;
    let manifests = operator.manifests("deployments/kubernetes/reloader.yaml");
    operator
        .install(&manifests, "ghcr.io/stakater/reloader:v1.4.25", &[])
        .await;

    let [outside, a, b] = operator.namespaces();
    for namespace in [outside, a, b] {
        operator
            .apply(namespace, workload("apps/v1", "Deployment", "1"))
            .await;
        operator
            .wait_for(namespace, "deployment/web", "/status/readyReplicas", 1)
            .await;
        let changed = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "first"}, "data": {"COLOUR": "blue"}});
        operator.apply(namespace, changed).await;
    }
    for namespace in [a, b] {
        patiently("a pod with the new setting", async || {
            let print = ["exec", "deployment/web", "-n", namespace, "--", "env"];
            operator
                .tenant
                .kubectl(&print)
                .await
                .stdout
                .contains("COLOUR=blue")
        })
        .await;
    }
    let untouched = operator.get(outside, "deployment/web").await;
    assert_eq!(untouched["metadata"]["generation"], 1);
    operator.assert_never_restarted().await;
}

#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn sealed_secrets_unseals_what_kubeseal_sealed() {
    let operator = Operator::new("sealed-secrets").await;
    let image = ["--set=image.registry=vendor,image.repository=controller,image.tag=x"];
    let manifests = operator.render("helm/sealed-secrets", &image).await;
    operator
        .install(&manifests, "vendor/controller:x", &[])
        .await;

    let keys = operator.get(&operator.tenant.home, "secrets").await;
    let pem = BASE64_STANDARD.decode(keys["items"][0]["data"]["tls.crt"].as_str().unwrap());
    let certificate = scratch().join("tls.crt");
    fs::write(&certificate, pem.unwrap()).unwrap();
    let kubeseal = built("kubeseal").await.join("program");
    let [outside, a, b] = operator.namespaces();
    for namespace in [outside, a, b] {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login", "namespace": namespace},
            "data": {"password": BASE64_STANDARD.encode(namespace)},
        });
        let mut seal = Command::new(&kubeseal);
        seal.env_clear().arg("--cert").arg(&certificate);
        let sealed = Process::spawn_with_input(&mut seal, secret.to_string());
        operator
            .tenant
            .apply("admin", &sealed.output().await.ok())
            .await
            .ok();
    }
    for namespace in [a, b] {
        let password = BASE64_STANDARD.encode(namespace);
        operator
            .wait_for(namespace, "secret/login", "/data/password", password)
            .await;
    }
    assert!(operator.get(outside, "secret/login").await.is_null());
    operator.assert_never_restarted().await;
}

#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn argo_rollouts_takes_a_canary_through_its_steps() {
    let operator = Operator::new("argo-rollouts").await;
    let manifests = operator.manifests("manifests/install.yaml");
    operator
        .install(
            &manifests,
            "quay.io/argoproj/argo-rollouts:latest",
            &["--assume-optional"],
        )
        .await;

    let [outside, a, b] = operator.namespaces();
    for version in ["1", "2"] {
        let mut rollout = workload("argoproj.io/v1alpha1", "Rollout", version);
        let steps = json!([{"setWeight": 50}, {"pause": {"duration": 1}}]);
        rollout["spec"]["strategy"] = json!({"canary": {"steps": steps}});
        rollout["spec"]["replicas"] = json!(2);
        for namespace in [outside, a, b] {
            operator.apply(namespace, rollout.clone()).await;
        }
        for namespace in [a, b] {
            patiently("the Rollout to be healthy", async || {
                let rollout = operator.get(namespace, "rollout/web").await;
                let status = &rollout["status"];
                status["observedGeneration"] == *rollout["metadata"]["generation"].to_string()
                    && status["phase"] == "Healthy"
                    && status["stableRS"] == status["currentPodHash"]
            })
            .await;
            let sets = operator.get(namespace, "replicasets").await;
            let ready = sets["items"].as_array().unwrap().iter();
            let mut ready = ready.filter(|set| set["status"]["readyReplicas"] == 2);
            let env = "/spec/template/spec/containers/0/env/0/value";
            assert!(
                ready.any(|set| set.pointer(env) == Some(&json!(version))),
                "{sets:#}"
            );
        }
    }
    assert!(operator.get(outside, "rollout/web").await["status"].is_null());

    let before = operator.versions(b, "rollouts,replicasets").await;
    operator.leave_only_the_first().await;
    let scale = ["scale", "rollout/web", "--replicas=1", "-n", a];
    operator.tenant.kubectl(&scale).await.ok();
    operator
        .wait_for(a, "rollout/web", "/status/replicas", 1)
        .await;
    assert_eq!(operator.versions(b, "rollouts,replicasets").await, before);
    operator.assert_never_restarted().await;
}

/// Its zone is in its memory, and shows only in its log.
#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn external_dns_makes_and_removes_the_records_of_services() {
    let operator = Operator::new("external-dns").await;
    let values = [
        "--set=image.repository=vendor/dns,image.tag=x,provider.name=inmemory,policy=sync",
        "--set=interval=2s,txtOwnerId=test,extraArgs={--inmemory-zone=example.test}",
    ];
    let manifests = operator.render("charts/external-dns", &values).await;
    operator.install(&manifests, "vendor/dns:x", &[]).await;

    let [outside, a, b] = operator.namespaces();
    for namespace in [outside, a, b] {
        let name = json!({"external-dns.alpha.kubernetes.io/hostname": format!("{namespace}.example.test")});
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "annotations": name},
            "spec": {"type": "ExternalName", "externalName": "target.example.test"},
        });
        operator.apply(namespace, service).await;
    }
    let logged = async |change: &str, namespace: &str| {
        let line = format!("{change}: {namespace}.example.test");
        patiently(&line, async || operator.logs().await.contains(&line)).await;
    };
    logged("CREATE", a).await;
    logged("CREATE", b).await;
    operator
        .tenant
        .kubectl(&["delete", "service/web", "-n", b])
        .await
        .ok();
    logged("DELETE", b).await;
    let logs = operator.logs().await;
    assert!(
        !logs.contains(outside) && !logs.contains(&format!("DELETE: {a}")),
        "{logs}"
    );
    operator.assert_never_restarted().await;
}
