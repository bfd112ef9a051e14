//! The administrator's file, stand-ins and the report.

use serde_json::{Value, json};

use super::{RUN, Run, assert_says, grants, inputs::*, items, outline, stream, text, variable};

const STAND_INS: Run = Run {
    stand_ins: true,
    ..RUN
};

fn secrets_for(subject: Value) -> String {
    let mut input = install(&[rule("", &["secrets"], &["get"])]);
    input[0]["subjects"].as_array_mut().unwrap().push(subject);
    stream(&input)
}

fn sidecar_args(objects: &[Value]) -> Vec<&str> {
    let workload = objects
        .iter()
        .find(|one| one["kind"] == "Deployment")
        .unwrap();
    let args = workload.pointer("/spec/template/spec/initContainers/0/args");
    items(args).iter().map(text).collect()
}

#[test]
fn no_subject_that_the_tenant_controls_keeps_a_cluster_role() {
    for subject in [
        account("ops", "absent"),
        account("a", "default"),
        json!({"kind": "User", "name": "system:serviceaccount:b:absent"}),
        json!({"kind": "Group", "name": "system:serviceaccounts:ops"}),
    ] {
        let outcome = RUN.on(&secrets_for(subject.clone()));
        assert_eq!(outline(&outcome.admin), [""; 0], "{subject}");
        assert_eq!(items(outcome.find("RoleBinding").get("subjects")).len(), 2);
        assert_says(
            &outcome.report,
            "gets only Roles, since the tenant controls it",
        );
    }
}

#[test]
fn a_group_that_includes_every_tenant_is_named() {
    for name in ["system:authenticated", "system:serviceaccounts"] {
        let outcome = RUN.on(&secrets_for(json!({"kind": "Group", "name": name})));
        let expected = "(every tenant), in the whole cluster\n    get on secrets: DANGER";
        assert_says(&outcome.report, &format!("the group {name} {expected}"));
    }
}

#[test]
fn a_workload_that_only_a_group_names_keeps_what_it_needs() {
    let mut input = install(&[rule("", &["nodes", "pods"], &["get"])]);
    input[0]["subjects"] = json!([{"kind": "Group", "name": "system:serviceaccounts:ops"}]);
    let outcome = RUN.on(&stream(&input));
    assert!(grants(&outcome.objects).contains("ops get /pods"));
    assert_eq!(
        outcome.admin[1]["subjects"],
        json!([account("ops", "operator")])
    );
}

#[test]
fn admin_roles_moves_rbac_and_all_that_is_in_others_namespaces() {
    let in_namespace = |namespace: &str, mut object: Value| {
        object["metadata"]["namespace"] = namespace.into();
        object
    };
    let mut lock = binding("RoleBinding", "lock", &[account("ops", "operator")]);
    lock["roleRef"]["kind"] = "Role".into();
    let mut role = cluster_role("lock", &[rule("", &["secrets"], &["get"])]);
    role["kind"] = "Role".into();
    let dashboard = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "d"}});
    let mut input = install(&[rule("", &["pods"], &["list"])]);
    input.extend([role, lock, dashboard.clone()].map(|one| in_namespace("other", one)));
    input.push(in_namespace("a", dashboard));

    let outcome = Run {
        admin_roles: true,
        ..RUN
    }
    .on(&stream(&input));
    assert_eq!(
        outline(&outcome.user),
        ["Deployment ops/operator", "ConfigMap a/d"]
    );
    let foreign = [
        "Role other/lock.ops",
        "RoleBinding other/lock.ops",
        "ConfigMap other/d",
    ];
    assert_eq!(outline(&outcome.admin)[6..], foreign);
    assert_eq!(outcome.admin[7]["roleRef"]["name"], "lock.ops");
    assert_says(
        &outcome.report,
        "ops/operator, in other\n    get on secrets: DANGER",
    );
    assert_says(&outcome.notes, "objects in other, outside the set");
}

#[test]
fn stand_ins_answer_for_the_kinds_that_are_only_read() {
    let class = json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": "c"}});
    let mut input = install(&[
        rule(
            "",
            &["nodes", "namespaces", "persistentvolumes"],
            &["list", "watch"],
        ),
        rule("", &["persistentvolumes/status"], &["patch"]),
        rule("networking.k8s.io", &["ingressclasses"], &["list"]),
    ]);
    input.push(class.clone());
    let outcome = STAND_INS.on(&stream(&input));
    let args = sidecar_args(&outcome.user);
    for arg in [
        "--virtual-namespaces",
        "--empty=nodes",
        "--static=/etc/nsmux/nsmux-stand-ins.json",
    ] {
        assert!(args.contains(&arg), "{args:?}");
    }
    let file = text(&outcome.find("ConfigMap")["data"]["nsmux-stand-ins.json"]);
    assert_eq!(
        serde_json::from_str::<Value>(file).unwrap()["items"],
        json!([class])
    );
    let granted = [
        rule("", &["persistentvolumes"], &["list", "watch"]),
        rule("", &["persistentvolumes/status"], &["patch"]),
    ];
    assert_eq!(outcome.admin[1]["rules"], json!(granted));
    assert_says(&RUN.error(&outcome.yaml), "other options");
}

#[test]
fn a_wildcard_that_only_reads_gets_every_stand_in() {
    let args = |verbs| {
        let outcome = STAND_INS.on(&stream(&install(&[rule("*", &["*"], verbs)])));
        sidecar_args(&outcome.user).join(" ")
    };
    assert_says(
        &args(&["list"]),
        "--virtual-namespaces --empty=componentstatuses,nodes,",
    );
    assert!(!args(&["list", "delete"]).contains("--empty"));
}

#[test]
fn rights_without_a_crd_are_known_and_every_guess_is_listed() {
    let approve = rule("cert-manager.io", &["signers"], &["approve"]);
    let mut input = install(&[
        approve.clone(),
        rule("x.example", &["widgets", "widgets/status"], &["get"]),
        rule("y.example", &["*"], &["get"]),
        rule("", &["users"], &["impersonate"]),
    ]);
    input.push(json!({"apiVersion": "z.example/v1", "kind": "Thing", "metadata": {"name": "t"}}));
    let outcome = RUN.on(&stream(&input));
    assert_eq!(outcome.admin[0]["rules"], json!([approve]));
    assert_says(
        &outcome.report,
        "approve on signers.cert-manager.io: REQUIRED",
    );
    assert_says(
        &outcome.report,
        "  widgets.x.example, *.y.example, Thing.z.example\n",
    );
    assert_says(
        &outcome.report,
        "impersonate on users: impersonation would hand over the cluster",
    );
}

#[test]
fn a_right_that_amounts_to_more_is_said_plainly() {
    const RBAC: &str = "rbac.authorization.k8s.io";
    for (rule, expected) in [
        (
            rule(RBAC, &["clusterrolebindings"], &["create"]),
            "DANGER, writes RBAC",
        ),
        (
            rule(RBAC, &["*"], &["*"]),
            "DANGER, can make itself the cluster's administrator",
        ),
        (
            rule(RBAC, &["roles"], &["escalate"]),
            "can give itself any right there",
        ),
        (
            rule("", &["nodes/proxy"], &["get"]),
            "DANGER, can run commands in every pod",
        ),
        (
            rule("", &["namespaces"], &["patch"]),
            "patch on namespaces named a or b: DANGER",
        ),
        (
            json!({"nonResourceURLs": ["*"], "verbs": ["*"]}),
            "any verb on nonResourceURLs *: DANGER",
        ),
    ] {
        assert_says(&RUN.on(&stream(&install(&[rule]))).report, expected);
    }
}

#[test]
fn a_cluster_role_that_an_operator_binds_at_run_time_stays() {
    let group = "rbac.authorization.k8s.io";
    let mut input = install(&[
        rule(group, &["rolebindings"], &["create"]),
        rule(group, &["clusterroles"], &["bind"]),
    ]);
    input.push(cluster_role("worker", &[rule("", &["pods"], &["get"])]));
    input.push(binding(
        "ClusterRoleBinding",
        "worker",
        &[account("ops", "operator")],
    ));
    let outcome = RUN.on(&stream(&input));
    assert_eq!(outline(&outcome.admin), ["ClusterRole /worker"]);
    assert!(grants(&outcome.objects).contains(&format!("a bind {group}/clusterroles")));
    assert_says(&outcome.notes, "ClusterRole worker is gone");
}

#[test]
fn dropped_rules_travel_with_the_workload_as_text() {
    let mut named = rule("", &["nodes"], &["get"]);
    named["resourceNames"] = json!(["$(HOME)"]);
    let outcome = RUN.on(&stream(&install(&[named])));
    let sidecar = &outcome.pod()["initContainers"][0];
    assert_eq!(
        variable(sidecar, "NSMUX_DROPPED_RULES"),
        "get on nodes named $$(HOME)"
    );
    assert_says(&RUN.on(&outcome.yaml).notes, "get on nodes named $(HOME)");
    assert!(
        !json!(outcome.user)
            .to_string()
            .contains("NSMUX_DROPPED_RULES")
    );
}

#[test]
fn a_name_cannot_break_out_of_the_report() {
    let name = "x\n---\nkind: Evil\u{2028}\u{85}\r";
    let report = RUN
        .on(&secrets_for(json!({"kind": "User", "name": name})))
        .report;
    assert_says(
        &report,
        "the user x --- kind: Evil   , in the whole cluster",
    );
}

#[test]
fn both_files_together_pass_through_a_second_run() {
    let outcome = RUN.on(&stream(&install(&[rule("", &["nodes", "pods"], &["get"])])));
    let both = [outcome.admin, outcome.user].concat();
    assert_eq!(RUN.on(&stream(&both)).objects, both);
}

#[test]
fn namespaces_that_matter_to_the_whole_cluster_are_named() {
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let mut input = pods();
    input.extend([namespace("a"), namespace("other")]);
    let run = Run {
        home: Some("kube-system"),
        admin_roles: true,
        ..RUN
    };
    let outcome = run.on(&stream(&input));
    assert_eq!(outline(&outcome.admin)[0], "Namespace /a");
    assert_says(&outcome.report, "Namespace a allows privileged pods");
    assert_says(&outcome.report, "Namespace other is not the tenant's");
    assert_says(
        &outcome.report,
        "DANGER, kube-system counts as the tenant's",
    );
}

#[test]
fn a_kind_that_the_user_serves_by_name_is_granted_by_name() {
    let input = stream(&install(&[rule("", &["nodes"], &["list", "watch"])]));
    let outcome = Run {
        flags: "--namespaces a --names no/gateway",
        ..STAND_INS
    }
    .on(&input);
    let mut expected = rule("", &["nodes"], &["get", "list", "watch"]);
    expected["resourceNames"] = json!(["gateway"]);
    assert_eq!(outcome.admin[0]["rules"], json!([expected]));
    assert!(!outcome.yaml.contains("--empty"));
    assert_says(&outcome.notes, "get, list, watch on nodes named gateway");
}
