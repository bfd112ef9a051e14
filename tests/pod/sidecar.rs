use std::fs;

use serde_json::{Value, json};

use crate::{
    support::{Process, items, scratch, until},
    tenant::Tenant,
};

const OPERATOR: &str = include_str!("operator.yaml");
const JOB: &str = include_str!("job.yaml");
const APPS: [&str; 2] = ["kubeconfig", "in-cluster"];
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[tokio::test]
async fn apps_see_exactly_the_set_from_their_first_request_to_their_last() {
    let tenant = Tenant::new("life", "restricted").await;
    tenant.install(OPERATOR, &[]).await;
    let pod = tenant.ready_pod().await;
    for app in APPS {
        tenant.sees(&pod, app, &tenant.firsts()).await;
    }
    let account = format!("--as=system:serviceaccount:{}:operator", tenant.home);
    let direct = tenant.kubectl(&["get", "configmaps", "-A", &account]).await;
    assert!(direct.stderr.contains("at the cluster scope"), "{direct:?}");

    // Both share the cache: one has nsmux's token, the other the pod's.
    let status = [
        "exec", &pod, "-c", "nsmux", "--", "/nsmux", "status", "-o", "json",
    ];
    until("both apps to watch one feed", async || {
        let status: Value = serde_json::from_str(&tenant.kubectl(&status).await.ok()).unwrap();
        (status["feeds"].as_array().unwrap().iter()).any(|feed| feed["watchers"] == 2)
    })
    .await;

    assert_no_app_restarted(&tenant, &pod).await;
    assert_leases_are_released_as_it_ends(&tenant).await;
}

#[tokio::test]
async fn apps_catch_up_after_the_sidecar_is_killed() {
    let tenant = Tenant::new("killed", "restricted").await;
    let [a, b] = &tenant.set;
    tenant.install(OPERATOR, &[]).await;
    let pod = tenant.ready_pod().await;
    for app in APPS {
        tenant.sees(&pod, app, &tenant.firsts()).await;
    }

    let sidecar = async || {
        tenant.get(&format!("pod/{pod}")).await["status"]["initContainerStatuses"][0].take()
    };
    let id = sidecar().await["containerID"].take();
    tenant.node.kill_container(id.as_str().unwrap()).await;
    tenant
        .kubectl(&["delete", "configmap/first", "-n", a])
        .await
        .ok();
    tenant.create_config_map(b, "second").await;
    tenant.create_config_map(&tenant.outside, "second").await;

    let home = &tenant.home;
    let expected = [
        format!("{b}/first"),
        format!("{b}/second"),
        format!("{home}/first"),
    ];
    for app in APPS {
        tenant.sees(&pod, app, &expected).await;
    }
    until("the restart to show", async || {
        sidecar().await["restartCount"] == 1
    })
    .await;
    assert_no_app_restarted(&tenant, &pod).await;
}

#[tokio::test]
async fn an_ordinary_container_starts_before_the_apps_and_outlasts_them() {
    let tenant = Tenant::new("ordinary", "restricted").await;
    tenant.install(OPERATOR, &["--ordinary-container"]).await;
    let pod = tenant.ready_pod().await;
    for app in APPS {
        tenant.sees(&pod, app, &tenant.firsts()).await;
    }
    assert_no_app_restarted(&tenant, &pod).await;
    assert_leases_are_released_as_it_ends(&tenant).await;
}

#[tokio::test]
async fn a_job_completes_with_its_set_from_a_file() {
    let tenant = Tenant::new("job", "baseline").await;
    let file = scratch().join("namespaces.txt");
    fs::write(&file, tenant.set.join("\n")).unwrap();
    let set = ["--namespaces-file", file.to_str().unwrap()];
    tenant.install_with(JOB, &set).await;
    assert_job_lists_the_set(&tenant).await;
}

#[tokio::test]
async fn no_app_starts_until_nsmux_has_reached_the_api_server() {
    let tenant = Tenant::new("waits", "baseline").await;
    let mut job: Value = serde_saphyr::from_str(JOB).unwrap();
    job["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "KUBERNETES_SERVICE_PORT", "value": "8443"}]);
    tenant.install(&job.to_string(), &[]).await;

    until("the probe to have failed three times", async || {
        let events = tenant.get("events").await;
        items(&events).iter().any(|event| {
            event["message"]
                .as_str()
                .unwrap()
                .contains("statuscode: 503")
                && event["count"].as_u64() >= Some(3)
        })
    })
    .await;
    let first_app = &tenant.get("pods").await["items"][0]["status"]["initContainerStatuses"][1];
    assert!(first_app["state"]["waiting"].is_object(), "{first_app}");

    let _relay = tenant.node.relay_to_api_server("8443");
    assert_job_lists_the_set(&tenant).await;
}

#[tokio::test]
async fn the_static_binary_looks_up_names_in_dns_and_in_etc_hosts() {
    for source in ["dns", "hosts"] {
        let tenant = Tenant::new(source, "baseline").await;
        let mut job: Value = serde_saphyr::from_str(JOB).unwrap();
        let pod = &mut job["spec"]["template"]["spec"];
        pod["hostAliases"] = json!([{"ip": "192.0.2.1", "hostnames": ["api.hosts.test"]}]);
        let host =
            json!({"name": "KUBERNETES_SERVICE_HOST", "value": format!("api.{source}.test")});
        pod["containers"][0]["env"] = json!([host]);
        tenant.install(&job.to_string(), &[]).await;

        assert_job_lists_the_set(&tenant).await;
        let sidecar = &tenant.get("pods").await["items"][0]["spec"]["initContainers"][0];
        assert!(sidecar["env"].as_array().unwrap().contains(&host));
    }
}

#[tokio::test]
async fn any_uid_keeps_its_real_token_and_finds_no_private_key() {
    let tenant = Tenant::new("uids", "baseline").await;
    let users = ["0", "1000", "65532"];
    let containers = users.map(|user| {
        let context = json!({"runAsUser": user.parse::<u32>().unwrap()});
        json!({"name": user, "image": "localhost/app:test", "command": ["sleep", "3600"], "securityContext": context})
    });
    tenant.install(&pod("uids", &json!(containers)), &[]).await;
    tenant.ready_pod().await;

    let account = format!("system:serviceaccount:{}:operator", tenant.home);
    for user in users {
        let sh = async |script: &str| tenant.sh("uids", user, script).await.ok();
        let whoami = "auth whoami -o jsonpath={.status.userInfo.username}";
        let ca = format!("--certificate-authority {ACCOUNT}/ca.crt");
        let direct = format!("kubectl -s https://192.0.2.1 {ca} --token $(cat {ACCOUNT}/token)");
        assert_eq!(sh(&format!("KUBECONFIG= {direct} {whoami}")).await, account);
        assert_eq!(sh(&format!("cat {ACCOUNT}/namespace")).await, tenant.home);

        let list = "kubectl get configmaps -A -l watched -o name";
        let both = sh(&format!("{list}; unset KUBECONFIG; {list}")).await;
        assert_eq!(both, "configmap/first\n".repeat(6));

        let files = sh(&format!("cd {ACCOUNT}; find . -type f | sort | xargs")).await;
        assert_eq!(files, "./admin-url ./ca.crt ./kubeconfig\n");
        let everything = sh("find /var/run/ -type f | xargs cat").await;
        assert!(!everything.contains("PRIVATE KEY") && !everything.contains("client-key"));
    }
}

#[tokio::test]
async fn exec_logs_and_port_forward_work_over_websocket_and_spdy() {
    let tenant = Tenant::new("streams", "baseline").await;
    let a = &tenant.set[0];
    let serve =
        "mkdir /tmp/www; echo hello >/tmp/www/index.html; httpd -p 8080 -h /tmp/www; sleep 3600";
    let target = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "target", "namespace": a},
        "spec": {
            "nodeName": "node", "serviceAccountName": "target",
            "containers": [{"name": "app", "image": "localhost/app:test", "command": ["sh", "-c", serve]}],
        },
    });
    tenant
        .kubectl(&["create", "serviceaccount", "target", "-n", a])
        .await
        .ok();
    tenant.apply("admin", &target.to_string()).await.ok();
    let client =
        json!([{"name": "app", "image": "localhost/app:test", "command": ["sleep", "3600"]}]);
    tenant.install(&pod("client", &client), &[]).await;
    tenant.ready_pod().await;
    let ready = [
        "wait",
        "--for=condition=Ready",
        "--timeout=80s",
        "pod/target",
        "-n",
        a,
    ];
    tenant.kubectl(&ready).await.ok();

    let sh = async |script: &str| tenant.sh("client", "app", script).await;
    let background = |script: &str| {
        let exec = [
            "exec",
            "-n",
            &tenant.home,
            "client",
            "-c",
            "app",
            "--",
            "sh",
            "-c",
            script,
        ];
        Process::spawn(&mut tenant.node.kubectl("admin", &exec))
    };
    let digest = sh("head -c 50000000 /dev/urandom | tee /tmp/input | sha256sum")
        .await
        .ok();

    for (websockets, port) in [(true, 9001), (false, 9002)] {
        let kubectl = format!(
            "KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets} \
             KUBECTL_PORT_FORWARD_WEBSOCKETS={websockets} kubectl -v=7 -n {a}"
        );
        let exec = sh(&format!(
            "{kubectl} exec -i target -- sh -c 'sha256sum; exit 7' </tmp/input"
        ))
        .await;
        assert_eq!(
            (exec.status.code(), &exec.stdout),
            (Some(7), &digest),
            "{exec:?}"
        );
        assert_upgraded_through_nsmux(&exec.stderr, "exec", websockets);

        let forward = background(&format!("{kubectl} port-forward target {port}:8080"));
        forward.printed("Forwarding from").await;
        let page = sh(&format!("wget -q -O- http://127.0.0.1:{port}/")).await;
        assert_eq!(page.ok(), "hello\n");
        assert_upgraded_through_nsmux(&forward.stderr(), "portforward", websockets);
    }

    let log_path = format!("/api/v1/namespaces/{a}/pods/target/log?follow=true");
    let followers = [
        background(&format!("kubectl -n {a} logs -f target")),
        background(&format!(
            "LOG_PATH={log_path} app --ignored --nocapture app::websocket_logs"
        )),
    ];
    // The second line is written after the first has arrived, so it can only come by following.
    for line in ["line one", "line two"] {
        let say = format!("echo {line} >/proc/1/fd/1");
        tenant
            .kubectl(&["exec", "-n", a, "target", "--", "sh", "-c", &say])
            .await
            .ok();
        for follower in &followers {
            follower.printed(line).await;
        }
    }
}

fn pod(name: &str, containers: &Value) -> String {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"nodeName": "node", "serviceAccountName": "operator", "containers": containers},
    });
    pod.to_string()
}

/// kubectl falls back from WebSocket, which is a GET, to SPDY, a POST. That would hide a fault.
fn assert_upgraded_through_nsmux(log: &str, subresource: &str, websockets: bool) {
    let path = format!("/pods/target/{subresource}");
    let requests: Vec<_> = (log.lines())
        .filter(|line| line.contains(r#""Request" verb="#) && line.contains(&path))
        .collect();
    let verb = if websockets { "GET" } else { "POST" };
    let expected = format!(r#"verb="{verb}" url="https://127.0.0.1:8001/"#);
    assert!(
        matches!(requests[..], [only] if only.contains(&expected)),
        "{log}"
    );
}

async fn assert_no_app_restarted(tenant: &Tenant, pod: &str) {
    let status = &tenant.get(&format!("pod/{pod}")).await["status"];
    for container in status["containerStatuses"].as_array().unwrap() {
        assert_eq!(container["restartCount"], 0, "{container}");
    }
}

async fn assert_leases_are_released_as_it_ends(tenant: &Tenant) {
    let holders = [
        "get",
        "leases",
        "-o=jsonpath={.items[*].spec.holderIdentity}",
    ];
    assert_eq!(tenant.kubectl(&holders).await.ok(), "app app");
    tenant
        .kubectl(&["scale", "deployment/operator", "--replicas=0"])
        .await
        .ok();
    until("the pod to be gone", async || {
        tenant.get("pods").await["items"] == json!([])
    })
    .await;
    assert_eq!(tenant.kubectl(&holders).await.ok(), "released released");
}

async fn assert_job_lists_the_set(tenant: &Tenant) {
    until("the Job to complete", async || {
        let status = &tenant.get("job/report").await["status"];
        assert!(status["failed"].is_null(), "the Job failed: {status}");
        status["completionTime"].is_string()
    })
    .await;
    for container in ["early", "main"] {
        let listed = tenant.logs("job/report", container).await;
        assert_eq!(listed.trim(), tenant.firsts().join(" "));
    }
}
