use super::*;

const CONVERTED: [&str; 6] = [
    "pipelines.tekton.dev",
    "pipelineruns.tekton.dev",
    "resolutionrequests.resolution.tekton.dev",
    "stepactions.tekton.dev",
    "tasks.tekton.dev",
    "taskruns.tekton.dev",
];

/// As `kubectl apply --recursive` reads them.
fn manifests_in(folder: &Path) -> String {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    let text = |path: &PathBuf| match path.extension() {
        None => manifests_in(path),
        Some(yaml) if yaml == "yaml" => format!("\n---\n{}", fs::read_to_string(path).unwrap()),
        Some(_) => String::new(),
    };
    paths.iter().map(text).collect()
}

fn task(version: &str, name: &str, step: Value) -> Value {
    json!({"apiVersion": format!("tekton.dev/{version}"), "kind": "Task", "metadata": {"name": name}, "spec": {"steps": [step]}})
}

/// The node has no images for its event controller and its resolvers, or for a run's pod.
#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn tekton_registers_its_webhooks_converts_a_task_and_makes_a_runs_pod() {
    let operator = Operator::new("tekton-controller").await;
    operator.import(&["tekton-webhook"]).await;
    let [outside, a, b] = operator.namespaces();
    let mut manifests = manifests_in(&operator.module.join("config"));
    for program in ["controller", "webhook"] {
        let image = format!("ko://github.com/tektoncd/pipeline/cmd/{program}");
        manifests = with_local_image(&manifests, &image, &format!("tekton-{program}"));
    }
    let mut options = Vec::from(CONVERTED.map(|crd| format!("--grant conversion/{crd}")));
    options.push(format!("--move tekton-pipelines-resolvers={a}"));
    let options = Vec::from_iter(options.iter().map(String::as_str));
    operator.install_all(&manifests, &options).await;
    operator.is_ready("tekton-pipelines-webhook").await;
    operator.is_ready("tekton-pipelines-controller").await;

    // Only the validating webhook knows that a step needs an image.
    let invalid = || task("v1", "invalid", json!({"name": "none"}));
    for namespace in [a, b] {
        patiently("the webhook to refuse a Task", async || {
            let output = operator.apply_as_tenant(namespace, invalid()).await;
            let delete = [
                "delete",
                "task/invalid",
                "--ignore-not-found",
                "-n",
                namespace,
            ];
            operator.tenant.kubectl(&delete).await;
            output
                .stderr
                .contains("missing field(s): spec.steps[0].Image")
        })
        .await;
    }
    operator.apply_as_tenant(outside, invalid()).await.ok();

    let step = json!({"name": "greet", "image": "localhost/sandbox:test", "command": ["true"]});
    let run = json!({
        "apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "metadata": {"name": "trial"},
        "spec": {"pipelineSpec": {"tasks": [{"name": "only", "taskRef": {"name": "old"}}]}},
    });
    for namespace in [outside, a, b] {
        patiently("a Task of the older version to be converted", async || {
            let old = task("v1beta1", "old", step.clone());
            operator
                .apply_as_tenant(namespace, old)
                .await
                .status
                .success()
        })
        .await;
        operator.apply_as_tenant(namespace, run.clone()).await.ok();
    }
    for namespace in [a, b] {
        let owner = "/metadata/ownerReferences/0/kind";
        operator
            .wait_for(namespace, "pod/trial-only-pod", owner, "TaskRun")
            .await;
    }
    assert!(operator.get(outside, "pipelinerun/trial").await["status"].is_null());
    for deployment in ["tekton-pipelines-controller", "tekton-pipelines-webhook"] {
        operator.assert_pod_never_restarted(deployment).await;
    }
}
