//! The ways in which an app finds the API server.

use serde_json::{Value, json};

use super::{RUN, assert_says, deployment, items, plain, stream, text, variable};

fn with_app(mut app: Value) -> String {
    app["name"] = "app".into();
    plain(json!({"containers": [app]}))
}

fn config_map(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data})
}

/// A variable as the kubelet expands it, from the earlier ones.
fn expanded(container: &Value, name: &str) -> String {
    let mut known: Vec<(&str, String)> = Vec::new();
    for variable in items(container.get("env")) {
        let expand = |value: String, (name, known): &(&str, String)| {
            value.replace(&format!("$({name})"), known)
        };
        let value = known.iter().fold(text(&variable["value"]).into(), expand);
        known.push((text(&variable["name"]), value));
    }
    known
        .into_iter()
        .rfind(|(known, _)| *known == name)
        .unwrap()
        .1
}

#[test]
fn a_url_made_of_the_kubelets_variables_leads_to_the_sidecar() {
    for url in [
        "https://$(KUBERNETES_SERVICE_HOST)/api",
        "https://$(KUBERNETES_SERVICE_HOST):443/api",
        "https://$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)/api",
        "https://$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT_HTTPS)/api",
        "https://$(KUBERNETES_PORT_443_TCP_ADDR):$(KUBERNETES_PORT_443_TCP_PORT)/api",
    ] {
        let outcome = RUN.on(&with_app(json!({"env": [{"name": "API", "value": url}]})));
        assert_eq!(
            expanded(&outcome.pod()["containers"][0], "API"),
            "https://127.0.0.1:8001/api"
        );
        assert!(outcome.is_quiet, "{}", outcome.notes);
    }
    let script = "curl https://$KUBERNETES_SERVICE_HOST/a https://${KUBERNETES_SERVICE_HOST}";
    let outcome = RUN.on(&with_app(json!({"args": [script]})));
    assert_eq!(
        outcome.pod()["containers"][0]["args"][0],
        "curl https://$KUBERNETES_SERVICE_HOST:8001/a https://${KUBERNETES_SERVICE_HOST}:8001"
    );
}

#[test]
fn loopback_is_kept_from_an_apps_proxy() {
    let app_with =
        |env: Value| RUN.on(&with_app(json!({"env": env}))).pod()["containers"][0].clone();
    for (given, expected) in [
        ("10.0.0.1,.svc", "10.0.0.1,.svc,127.0.0.1"),
        ("", "127.0.0.1"),
        ("*", "*"),
    ] {
        let app = app_with(json!([{"name": "NO_PROXY", "value": given}]));
        assert_eq!(variable(&app, "NO_PROXY"), expected);
        // Python would read this one first.
        assert!(variable(&app, "no_proxy").is_null());
    }
    let app = app_with(json!([{"name": "https_proxy", "value": "http://proxy"}]));
    assert_eq!(variable(&app, "no_proxy"), "127.0.0.1");

    let source = json!({"secretKeyRef": {"name": "proxy", "key": "hosts"}});
    let app = app_with(json!([{"name": "no_proxy", "valueFrom": source}]));
    assert_eq!(variable(&app, "no_proxy"), "$(ORIGINAL_no_proxy),127.0.0.1");
    assert!(
        items(app.get("env")).contains(&json!({"name": "ORIGINAL_no_proxy", "valueFrom": source}))
    );

    let imports = with_app(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    assert_says(
        &RUN.on(&imports).notes,
        "takes variables from ConfigMap settings",
    );
    let outcome = RUN.on(&(imports + &stream(&[config_map(json!({"NO_PROXY": ".svc"}))])));
    assert_eq!(
        variable(&outcome.pod()["containers"][0], "NO_PROXY"),
        "$(NO_PROXY),127.0.0.1"
    );
}

#[test]
fn an_address_that_passes_to_the_sidecar_takes_along_what_it_needs() {
    let outcome = RUN.on(&with_app(json!({"env": [
        {"name": "OTHER", "value": "x"},
        {"name": "ZONE", "value": "east"},
        {"name": "KUBERNETES_SERVICE_HOST", "value": "api.$(ZONE).example"},
        {"name": "HTTPS_PROXY", "value": "http://proxy"},
    ]})));
    let sidecar = &outcome.pod()["initContainers"][0];
    assert_eq!(
        expanded(sidecar, "KUBERNETES_SERVICE_HOST"),
        "api.east.example"
    );
    assert_eq!(variable(sidecar, "HTTPS_PROXY"), "http://proxy");
    assert!(variable(sidecar, "OTHER").is_null());
}

#[test]
fn a_way_around_the_sidecar_gets_a_note() {
    let ca = "/run/secrets/kubernetes.io/serviceaccount/ca.crt";
    for (app, expected) in [
        (
            json!({"args": ["--kube-url=https://kubernetes.default.svc"]}),
            "names kubernetes.default in --kube-url",
        ),
        (
            json!({"command": ["sh", "-c", "curl https://kubernetes/api"]}),
            "in its command",
        ),
        (
            json!({"args": ["--kubeconfig", "/etc/config"]}),
            "sets --kubeconfig",
        ),
        (
            json!({"env": [{"name": "KUBERNETES_MASTER", "value": "10.0.0.1"}]}),
            "sets KUBERNETES_MASTER",
        ),
        (
            json!({"args": ["--host=$(KUBERNETES_SERVICE_HOST)"]}),
            "without KUBERNETES_SERVICE_PORT",
        ),
        (
            json!({"volumeMounts": [{"name": "ca", "mountPath": ca}]}),
            "mounts over",
        ),
    ] {
        assert_says(&RUN.on(&with_app(app)).notes, expected);
    }
    let volumes = json!([{"name": "v", "configMap": {"name": "settings"}}]);
    let settings = config_map(json!({"app.conf": "Kube_URL https://kubernetes.default.svc:443"}));
    let outcome = RUN.on(&stream(&[
        deployment(json!({"volumes": volumes})),
        settings,
    ]));
    assert_says(
        &outcome.notes,
        "reads ConfigMap settings, which names kubernetes.default",
    );
}

#[test]
fn the_sidecar_avoids_ports_that_are_used_though_not_declared() {
    let app = json!({
        "name": "app",
        "args": ["--metrics=:8001"],
        "env": [{"name": "PORT", "value": "8002"}],
        "livenessProbe": {"tcpSocket": {"port": 8003}},
        "envFrom": [{"configMapRef": {"name": "settings"}}],
    });
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"},
        "spec": {"ports": [{"port": 80, "targetPort": 8005}]},
    });
    let settings = config_map(json!({"LISTEN": "0.0.0.0:8004"}));
    let outcome = RUN.on(&stream(&[
        deployment(json!({"containers": [app]})),
        service,
        settings,
    ]));
    assert_eq!(
        variable(&outcome.pod()["containers"][0], "KUBERNETES_SERVICE_PORT"),
        "8006"
    );
}

#[test]
fn an_argument_that_names_a_namespace_out_of_reach_gets_a_note() {
    let notes = |arg: &str| RUN.on(&with_app(json!({"args": [arg]}))).notes;
    assert_says(
        &notes("--kubelet-service=kube-system/kubelet"),
        "no rights in kube-system",
    );
    assert_says(
        &notes("--leader-election-namespace=other"),
        "no rights in other",
    );
    for harmless in [
        "--namespace=a",
        "--namespace=$(OWN)",
        "--own-namespace=true",
        "--level=info",
    ] {
        assert!(RUN.on(&with_app(json!({"args": [harmless]}))).is_quiet);
    }
}
