//! The administrator's part, stand-ins and the report.

use serde_json::{Value, json};

use super::{
    RUN, Run, assert_says, cluster_rules, grants, inputs::*, items, of_kind, outline, sidecar_args,
    stream, text, variable,
};
use crate::manifests::Next;

fn secrets_for(subject: Value) -> String {
    let mut input = install(&[rule("", &["secrets"], &["get"])]);
    input[0]["subjects"].as_array_mut().unwrap().push(subject);
    stream(&input)
}

/// An install that lists pods, and has these rules besides.
fn with(rules: &[Value], objects: &[Value]) -> String {
    let rules = [rules, &[rule("", &["pods"], &["list"])]].concat();
    stream(&[&install(&rules), objects].concat())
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
        assert_says(&outcome.report, "runs beside no sidecar");
    }
}

#[test]
fn a_workload_that_only_a_group_names_keeps_what_it_needs() {
    let mut input = install(&[rule("", &["nodes", "pods"], &["list"])]);
    input[0]["subjects"] = json!([{"kind": "Group", "name": "system:serviceaccounts:ops"}]);
    let outcome = RUN.on(&stream(&input));
    assert!(grants(&outcome.objects).contains("ops list /pods"));
    assert_says(&sidecar_args(&outcome.user), "--empty=nodes");
}

#[test]
fn the_administrator_gets_all_rbac_and_what_is_granted_in_others_namespaces() {
    let dashboard = object("v1", "ConfigMap", "d");
    let mut objects = role_in("other", &[rule("", &["secrets"], &["get"])]).to_vec();
    objects.extend(["other", "a"].map(|namespace| within(namespace, dashboard.clone())));
    let run = Run {
        admin_roles: true,
        ..RUN
    };
    let outcome = run.on(&with(&[], &objects));
    assert_eq!(
        outline(&outcome.user),
        ["Deployment ops/operator", "ConfigMap a/d"]
    );
    assert_eq!(outcome.admin.len(), 6);

    let granted = Run {
        grants: &["read:secrets@other", "configmap/d@other"],
        ..run
    };
    let outcome = granted.on(&with(&[], &objects));
    let foreign = [
        "Role other/local.ops",
        "RoleBinding other/local.ops",
        "ConfigMap other/d",
    ];
    assert_eq!(outline(&outcome.admin)[6..], foreign);
    assert_eq!(outcome.admin[7]["roleRef"]["name"], "local.ops");
    assert!(
        outcome
            .admin
            .iter()
            .all(|one| one["metadata"]["labels"]["nsmux/revision"].is_string())
    );
}

#[test]
fn the_administrators_part_gives_the_tenant_the_installs_namespaced_kinds() {
    let objects = [
        widgets(),
        crd("globes", "Globe", "Cluster"),
        object("x.example/v1", "Widget", "w"),
    ];
    let outcome = RUN.on(&with(&[], &objects));
    let role = of_kind(&outcome.admin, "ClusterRole");
    assert_eq!(
        role["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-admin"],
        "true"
    );
    assert_eq!(role["rules"][0]["resources"], json!(["widgets"]));
    assert_eq!(outline(&outcome.user).last().unwrap(), "Widget ops/w");
}

#[test]
fn stand_ins_answer_for_withheld_kinds_and_no_real_object_may_be_read() {
    let mut class = object("networking.k8s.io/v1", "IngressClass", "c");
    class["metadata"]["annotations"] =
        json!({"ingressclass.kubernetes.io/is-default-class": "true"});
    let rules = [
        rule("", &["nodes", "namespaces"], &["get", "list", "watch"]),
        rule("x.example", &["globes", "globes/status"], &["*"]),
        rule("networking.k8s.io", &["ingressclasses"], &["list"]),
    ];
    let outcome = RUN.on(&with(
        &rules,
        &[class.clone(), crd("globes", "Globe", "Cluster")],
    ));
    let args = "--virtual-namespaces --empty=nodes,globes.x.example --static=/etc/nsmux/nsmux-stand-ins.json";
    assert_says(&sidecar_args(&outcome.user), args);
    let file = text(&outcome.find("ConfigMap")["data"]["nsmux-stand-ins.json"]);
    assert_eq!(
        serde_json::from_str::<Value>(file).unwrap()["items"],
        json!([class])
    );
    assert_eq!(
        outline(&outcome.admin),
        ["CustomResourceDefinition /globes.x.example"]
    );
    assert_says(
        &Run {
            stand_ins: false,
            ..RUN
        }
        .error(&outcome.yaml),
        "other options",
    );
}

#[test]
fn a_watch_with_no_safe_stand_in_fails_and_names_both_remedies() {
    let watch = |plural| rule("", &[plural], &["list", "watch"]);
    for (kind, more, why) in [
        (
            "nodes",
            rule("", &["pods"], &["delete"]),
            "it may delete pods",
        ),
        (
            "nodes",
            rule("", &["pods/eviction"], &["create"]),
            "it may delete pods",
        ),
        (
            "persistentvolumes",
            rule("", &["*"], &["delete"]),
            "it may delete persistentvolumeclaims",
        ),
    ] {
        let error = RUN.error(&with(&[watch(kind), more], &[]));
        assert_says(&error, why);
        assert_says(
            &error,
            &format!("--grant read:{kind} lets the tenant read {kind} in the whole cluster."),
        );
        assert_says(&error, &format!("Or add --empty {kind}"));
    }
    let collector = with(&[watch("nodes"), rule("", &["pods"], &["delete"])], &[]);
    let told = Run {
        flags: "--namespaces a --empty nodes",
        ..RUN
    }
    .on(&collector);
    assert_eq!(cluster_rules(&told.admin), [""; 0]);
    let granted = Run {
        grants: &["read:nodes"],
        ..RUN
    }
    .on(&collector);
    assert_eq!(cluster_rules(&granted.admin), [watch("nodes")]);
    assert!(!sidecar_args(&granted.user).contains("--empty"));

    let writer = Run {
        grants: &["write:nodes"],
        ..RUN
    };
    assert_says(
        &writer.error(&with(&[rule("", &["nodes"], &["*"])], &[])),
        "it may write them",
    );
    let without = Run {
        stand_ins: false,
        ..RUN
    };
    assert_says(
        &without.error(&with(&[watch("nodes")], &[])),
        "--stand-ins is false",
    );
}

#[test]
fn a_list_that_is_unsafe_to_empty_and_is_never_watched_is_refused_and_reported() {
    let outcome = RUN.on(&with(
        &[rule("", &["nodes", "pods"], &["list", "delete"])],
        &[],
    ));
    assert!(!sidecar_args(&outcome.user).contains("--empty"));
    assert_says(&outcome.report, "(--grant read:nodes)");
}

#[test]
fn a_wildcard_gets_every_stand_in_that_is_safe() {
    let args = |verbs| sidecar_args(&RUN.on(&stream(&install(&[rule("*", &["*"], verbs)]))).user);
    assert_says(
        &args(&["list"]),
        "--virtual-namespaces --empty=componentstatuses,nodes,persistentvolumes,",
    );
    assert_says(&args(&["*"]), "--empty=componentstatuses,apiservices");
}

#[test]
fn a_program_sees_the_crds_of_the_kinds_that_it_may_list() {
    let definitions = rule(
        "apiextensions.k8s.io",
        &["customresourcedefinitions"],
        &["list", "watch"],
    );
    let input = with(
        &[
            definitions,
            rule("y.example", &["things", "others"], &["list"]),
        ],
        &[],
    );
    let outcome = Run {
        grants: &["read:things.y.example"],
        ..RUN
    }
    .on(&input);
    let names = "--names=customresourcedefinitions.apiextensions.k8s.io/things.y.example";
    assert!(sidecar_args(&outcome.user).ends_with(names));
    assert_eq!(
        cluster_rules(&outcome.admin)[0]["resourceNames"],
        json!(["things.y.example"])
    );
    assert_says(
        &outcome.report,
        "taken to be namespaced, for want of a CRD: things.y.example",
    );
}

#[test]
fn a_kind_that_the_user_serves_by_name_is_granted_by_name() {
    let input = with(&[rule("", &["nodes"], &["list", "watch"])], &[]);
    let run = Run {
        flags: "--namespaces a --names no/gateway",
        ..RUN
    };
    assert_says(&run.error(&input), "--grant read:nodes");
    let outcome = Run {
        grants: &["read:nodes"],
        ..run
    }
    .on(&input);
    let expected = named(
        rule("", &["nodes"], &["get", "list", "watch"]),
        &["gateway"],
    );
    assert_eq!(cluster_rules(&outcome.admin), [expected]);
    assert!(!outcome.yaml.contains("--empty"));
}

#[test]
fn a_cluster_role_that_an_operator_binds_at_run_time_stays() {
    let worker = [
        cluster_role("worker", &[rule("", &["pods", "nodes"], &["get"])]),
        binding(
            "ClusterRoleBinding",
            "worker",
            &[account("ops", "operator")],
        ),
    ];
    let outcome = RUN.on(&with(
        &[rule(RBAC, &["rolebindings"], &["create"])],
        &worker,
    ));
    assert_eq!(outline(&outcome.admin), ["ClusterRole /worker"]);
    assert_eq!(
        outcome.admin[0]["rules"],
        json!([rule("", &["pods"], &["get"])])
    );
    assert_says(&outcome.notes, "ClusterRole worker is gone");
}

#[test]
fn what_is_withheld_travels_with_the_workload_as_text() {
    let outcome = RUN.on(&with(&[rule("", &["$(HOME)"], &["get"])], &[]));
    assert_eq!(
        variable(&outcome.pod()["initContainers"][0], "NSMUX_DROPPED_RULES"),
        "read $$(HOME) in its namespaces (--grant 'read:$$(HOME)')"
    );
    assert_says(
        &RUN.on(&outcome.yaml).notes,
        "read $(HOME) in its namespaces",
    );
}

#[test]
fn the_short_report_opens_with_its_verdict_fits_a_screen_and_holds_no_break_from_a_name() {
    let many = Vec::from_iter((0..200).map(|n| format!("kind{n}\n---\u{2028}\u{85}\r")));
    let many = Vec::from_iter(many.iter().map(String::as_str));
    let input = with(
        &[
            rule("y.example", &many, &["get"]),
            rule("*", &["*"], &["*"]),
        ],
        &[widgets()],
    );
    let input = input.replace('\u{2028}', "\\L").replace('\u{85}', "\\N");
    let report = RUN.inject(&input, true).unwrap().report;
    let report = report.text(Next::Apply(&["admin.yaml".into()]), false);
    assert!(report.starts_with("operator in ops gives the tenant no more than the built-in admin"));
    assert!(report.lines().count() <= 30, "{report}");
    let is_fit = |line: &str| line.len() <= 78 && !line.contains(['\r', '\u{85}', '\u{2028}']);
    assert!(report.split('\n').all(is_fit), "{report}");
}

#[test]
fn both_parts_together_pass_through_a_second_run() {
    let rules = [rule(ADMISSION, &[CONFIGURATIONS], &["patch"])];
    let outcome = RUN.on(&with(
        &rules,
        &[widgets(), configuration(json!([{"name": "one"}]))],
    ));
    let both = [outcome.admin, outcome.user].concat();
    assert_eq!(RUN.on(&stream(&both)).objects, both);
}
