//! `--namespace` and `--move`.

use serde_json::{Value, json};

use super::{
    RUN, Run, assert_says, cluster_rules, deployment, inputs::*, of_kind, outline, stream,
};

/// An install that its vendor has put into this namespace.
fn placed_in(namespace: &str, more: &[Value]) -> Vec<Value> {
    let mut input = install(&[
        rule("", &["pods"], &["list"]),
        named(
            rule("", &["namespaces/finalizers"], &["update"]),
            &[namespace],
        ),
    ]);
    input[0]["subjects"] = json!([account(namespace, "operator")]);
    input[2] = within(namespace, input[2].clone());
    [&input, more].concat()
}

#[test]
fn objects_and_all_references_to_their_namespace_move() {
    let service = json!({"namespace": "vendor", "name": "hooks"});
    let others =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["vendor"]});
    let mut hooks = configuration(
        json!([{"name": "one", "namespaceSelector": {"matchExpressions": [others]}}]),
    );
    hooks["webhooks"][0]["clientConfig"]["service"] = service.clone();
    hooks["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "vendor/serving"});
    let mut converted = widgets();
    converted["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"clientConfig": {"service": service}}});
    let mut api = object("apiregistration.k8s.io/v1", "APIService", "v1.z.example");
    api["spec"] = json!({"service": service});
    let mut certificate = within(
        "vendor",
        object("cert-manager.io/v1", "Certificate", "serving"),
    );
    certificate["spec"] = json!({"dnsNames": ["hooks.vendor.svc.cluster.local"]});
    let more = [
        hooks,
        converted,
        api,
        certificate,
        within("vendor", object("v1", "Service", "hooks")),
    ];
    let mut input = placed_in("vendor", &more);
    input[0]["subjects"].as_array_mut().unwrap().extend([
        json!({"kind": "User", "name": "system:serviceaccount:vendor:other"}),
        json!({"kind": "Group", "name": "system:serviceaccounts:vendor"}),
    ]);
    let run = Run {
        grants: &["conversion/widgets.x.example", "apiservice/v1.z.example"],
        ..RUN
    };
    let outcome = run.split(&stream(&input)).unwrap();
    let all = json!([outcome.admin, outcome.user]).to_string();
    assert!(!all.contains("vendor"), "{all}");
    assert_says(&all, "hooks.ops.svc.cluster.local");
    assert_eq!(
        cluster_rules(&outcome.admin)[0]["resourceNames"],
        json!(["ops"])
    );
    assert_says(&outcome.report, "moved from vendor to ops");
}

#[test]
fn what_the_api_server_keeps_in_kube_system_stays_there() {
    let subjects = [
        account("kube-system", "operator"),
        account("kube-system", "horizontal-pod-autoscaler"),
    ];
    let mut reader = within("kube-system", binding("RoleBinding", "reader", &subjects));
    reader["roleRef"] =
        json!({"kind": "Role", "name": "extension-apiserver-authentication-reader"});
    let input = stream(&placed_in("kube-system", &[reader]));
    let outcome = RUN.on(&input);
    let reader = of_kind(&outcome.admin, "RoleBinding");
    assert_eq!(
        outline(std::slice::from_ref(reader)),
        ["RoleBinding kube-system/reader.ops"]
    );
    assert_eq!(reader["subjects"], json!([account("ops", "operator")]));
    assert_eq!(
        reader["roleRef"]["name"],
        "extension-apiserver-authentication-reader"
    );
    assert!(
        outline(&outcome.user)
            .iter()
            .all(|one| !one.contains("kube-system"))
    );
    assert_says(
        &Run { home: None, ..RUN }.error(&input),
        "move it with --namespace",
    );
}

#[test]
fn text_that_still_names_the_old_namespace_is_reported() {
    for (app, expected) in [
        (
            json!({"args": ["--lease-namespace=vendor"]}),
            "args: --lease-namespace=vendor",
        ),
        (
            json!({"args": ["--namespace", "vendor"]}),
            "--namespace: vendor",
        ),
        (
            json!({"env": [{"name": "OWN_NAMESPACE", "value": "vendor"}]}),
            "OWN_NAMESPACE: vendor",
        ),
        (
            json!({"args": ["--config=vendor/settings"]}),
            "args: --config=vendor/settings",
        ),
        (json!({"image": "vendor/app", "command": ["/vendor"]}), ""),
    ] {
        let mut input = placed_in("vendor", &[]);
        let container = &mut input[2]["spec"]["template"]["spec"]["containers"][0];
        (container.as_object_mut().unwrap()).extend(app.as_object().unwrap().clone());
        let report = RUN.on(&stream(&input)).report;
        assert_eq!(
            report.contains("still names"),
            !expected.is_empty(),
            "{report}"
        );
        assert_says(&report, expected);
    }
}

#[test]
fn two_namespaces_with_objects_of_one_name_need_a_mapping() {
    let mut second = within("second", deployment(json!({})));
    second["metadata"]["name"] = "second".into();
    let settings = |namespace| within(namespace, object("v1", "ConfigMap", "settings"));
    let input = stream(&placed_in(
        "vendor",
        &[settings("vendor"), second, settings("second")],
    ));
    assert_says(&RUN.error(&input), "with --move second=NAMESPACE");
    let outcome = Run {
        moves: &["second=more"],
        ..RUN
    }
    .split(&input)
    .unwrap();
    assert_eq!(
        outline(&outcome.user).last().unwrap(),
        "ConfigMap more/settings"
    );
    assert_says(&outcome.report, "namespaces are a, b, more, ops.");
    assert_says(
        &Run {
            moves: &["secnod=more"],
            ..RUN
        }
        .error(&input),
        "no object in secnod",
    );
}
