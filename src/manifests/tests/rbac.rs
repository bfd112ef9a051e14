use serde_json::{Value, json};

use super::{
    RUN, Run, assert_grants, assert_says, cluster_rules, deployment, grants, inputs::*, outline,
    stream,
};

/// Leaves out what is granted in the workload's own namespace.
#[track_caller]
fn assert_grants_in_set(objects: &[Value], expected: &[&str]) {
    let mut grants = grants(objects);
    grants.retain(|grant| !grant.starts_with("ops "));
    assert_eq!(Vec::from_iter(grants), expected);
}

#[test]
fn a_cluster_role_becomes_a_role_before_its_binding_in_each_namespace() {
    let outcome = RUN.on(&stream(&pods()));
    let expected = [
        "Role a/r",
        "RoleBinding a/r",
        "Role b/r",
        "RoleBinding b/r",
        "Role ops/r",
        "RoleBinding ops/r",
        "Deployment ops/operator",
    ];
    assert_eq!(outline(&outcome.objects), expected);
    assert_grants_in_set(&outcome.objects, &["a list /pods", "b list /pods"]);
    assert_eq!(
        outcome.find("RoleBinding")["subjects"],
        json!([account("ops", "operator")])
    );
    assert!(outcome.admin.is_empty());
}

#[test]
fn per_kind_sets_narrow_and_widen_the_roles_and_named_sets_add_up() {
    let config = "defaultSet: one\nsets:\n  two: {namespaces: [z]}\n  one:\n    namespaces: [a, b]\n    kinds: {secret: {namespaces: [a]}, po: {namespaces: [c]}}";
    let run = Run {
        flags: "",
        config: Some(config),
        ..RUN
    };
    let input = install(&[rule("", &["secrets", "services", "pods/log"], &["get"])]);
    let expected = [
        "a get /secrets",
        "a get /services",
        "b get /services",
        "c get /pods/log",
        "z get /pods/log",
        "z get /secrets",
        "z get /services",
    ];
    assert_grants_in_set(&run.on(&stream(&input)).objects, &expected);
}

#[test]
fn a_per_kind_set_for_a_kind_without_its_crd_must_name_the_plural() {
    let with = |config| Run {
        flags: "",
        config: Some(config),
        grants: &["read:widgets.x.example"],
        ..RUN
    };
    let input = stream(&install(&[rule("x.example", &["widgets"], &["get"])]));
    let plural =
        with("sets: {s: {namespaces: [a], kinds: {widgets.x.example: {namespaces: [b]}}}}");
    assert_grants_in_set(&plural.on(&input).objects, &["b get x.example/widgets"]);
    let kind = with("sets: {s: {namespaces: [a], kinds: {Widget.x.example: {namespaces: [b]}}}}");
    assert_says(&kind.error(&input), "write it as plural.group");
}

#[test]
fn a_wildcard_follows_per_kind_sets() {
    let config = "sets: {default: {namespaces: [a], kinds: {secrets: {namespaces: [c]}}}}";
    let run = Run {
        flags: "",
        config: Some(config),
        ..RUN
    };
    let outcome = run.on(&stream(&install(&[rule("", &["*"], &["get"])])));
    let grants = grants(&outcome.objects);
    assert!(grants.contains("a get /pods") && grants.contains("c get /secrets"));
    assert!(!grants.contains("a get /secrets") && !grants.contains("c get /pods"));
}

#[test]
fn a_workload_keeps_its_rules_in_its_own_namespace() {
    let input = stream(&install(&[rule("", &["configmaps"], &["get"])]));
    let outcome = RUN.on(&input);
    let expected = [
        "a get /configmaps",
        "b get /configmaps",
        "ops get /configmaps",
    ];
    assert_grants(&outcome.objects, &expected);

    let inside = Run {
        flags: "--namespaces ops",
        ..RUN
    }
    .on(&input);
    assert_eq!(
        outline(&inside.objects),
        ["Role ops/r", "RoleBinding ops/r", "Deployment ops/operator"]
    );
}

#[test]
fn of_the_rules_that_no_role_can_grant_the_administrator_gets_the_harmless_and_the_granted() {
    let urls = json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]});
    let public = json!({"nonResourceURLs": ["/healthz"], "verbs": ["get"]});
    let reviews = rule("authentication.k8s.io", &["tokenreviews"], &["create"]);
    let reads = rule("", &["nodes", "namespaces", "pods"], &["get"]);
    let input = stream(&install(&[reads, reviews.clone(), urls.clone(), public]));
    let run = Run {
        flags: "--namespaces a",
        ..RUN
    };
    let outcome = run.on(&input);
    assert_grants_in_set(&outcome.objects, &["a get /namespaces", "a get /pods"]);
    assert_says(
        &outcome.notes,
        "use tokenreviews without an administrator's part",
    );
    assert_says(&outcome.notes, "To leave it to one, run: AGAIN");
    assert_says(&outcome.report, "(--grant read:nodes): ops/operator");
    assert_says(&outcome.report, "(--grant read:/metrics): ops/operator");
    let names = [
        "ClusterRole /nsmux:ops:operator:operator",
        "ClusterRoleBinding /nsmux:ops:operator:operator",
    ];
    assert_eq!(outline(&outcome.admin), names);
    assert_eq!(
        cluster_rules(&outcome.admin),
        std::slice::from_ref(&reviews)
    );

    let granted = Run {
        grants: &["read:nodes", "read:/metrics"],
        ..run
    }
    .on(&input);
    let expected = [rule("", &["nodes"], &["get"]), reviews, urls];
    assert_eq!(cluster_rules(&granted.admin), expected);
}

#[test]
fn a_crd_in_the_input_says_whether_its_kind_is_namespaced() {
    let crd = crd("globes", "Globe", "Cluster");
    let globe = json!({"apiVersion": "x.example/v1", "kind": "Globe", "metadata": {"name": "g"}});
    let mut input = install(&[rule(
        "x.example",
        &["globes", "globes/status", "widgets"],
        &["get"],
    )]);
    input.extend([crd, globe, widgets()]);
    let outcome = Run {
        grants: &["globe.x.example/g"],
        ..RUN
    }
    .on(&stream(&input));
    assert_grants_in_set(
        &outcome.objects,
        &["a get x.example/widgets", "b get x.example/widgets"],
    );
    assert_eq!(outline(&outcome.admin)[2], "Globe /g");
    assert_says(&outcome.notes, "Some of this needs an administrator");
}

#[test]
fn a_subject_that_is_not_the_tenants_gets_nothing_unless_it_is_granted() {
    let mut input = pods();
    let others = [
        account("monitoring", "operator"),
        json!({"kind": "Group", "name": "system:authenticated"}),
    ];
    input[0]["subjects"]
        .as_array_mut()
        .unwrap()
        .extend(others.clone());
    let outcome = RUN.on(&stream(&input));
    assert_eq!(outline(&outcome.admin), [""; 0]);
    assert_says(&outcome.report, "(--grant group:system:authenticated)");
    let ours = account("ops", "operator");
    assert_eq!(outcome.find("RoleBinding")["subjects"], json!([ours]));

    let granted = Run {
        grants: &["account:monitoring/operator", "read:pods@ALL"],
        ..RUN
    };
    let outcome = granted.on(&stream(&input));
    assert_eq!(
        outcome.find("RoleBinding")["subjects"],
        json!([ours, others[0]])
    );
    assert_eq!(
        cluster_rules(&outcome.admin),
        vec![rule("", &["pods"], &["list"]); 2]
    );
}

#[test]
fn the_account_of_a_workload_that_opts_out_gets_only_roles_with_the_rules_of_the_input() {
    let mut input = pods();
    input[1]["aggregationRule"] = json!({"clusterRoleSelectors": [{}]});
    input[2]["metadata"]["annotations"] = json!({"nsmux/inject": "false"});
    let outcome = RUN.on(&stream(&input));
    assert_eq!(outline(&outcome.admin), [""; 0]);
    assert_grants_in_set(&outcome.objects, &["a list /pods", "b list /pods"]);
    assert_says(&outcome.report, "ops/operator runs beside no sidecar");
}

#[test]
fn an_install_that_binds_only_at_home_is_refused_a_wider_set() {
    let mut input = pods();
    input[0]["kind"] = "RoleBinding".into();
    assert_says(
        &RUN.error(&stream(&input)),
        "the install would get no Role in the set",
    );
    let outcome = Run {
        flags: "--namespaces ops",
        ..RUN
    }
    .on(&stream(&input));
    assert_grants(&outcome.objects, &["ops list /pods"]);
    assert_eq!(
        outline(&outcome.objects),
        ["Role ops/r", "RoleBinding ops/r", "Deployment ops/operator"]
    );
}

#[test]
fn a_role_of_the_same_name_is_not_overwritten() {
    let mut own = cluster_role("r", &[rule("", &["secrets"], &["get"])]);
    own["kind"] = "Role".into();
    let mut own_binding = binding("RoleBinding", "r", &[account("default", "operator")]);
    own_binding["roleRef"]["kind"] = "Role".into();
    let input = [pods(), vec![own, own_binding]].concat();
    let outcome = Run {
        flags: "--namespaces ops",
        ..RUN
    }
    .on(&stream(&input));
    assert_grants(&outcome.objects, &["ops get /secrets", "ops list /pods"]);
    assert_eq!(
        outline(&outcome.objects)[..2],
        ["Role ops/r-nsmux", "RoleBinding ops/r-nsmux"]
    );
    assert!(!outcome.yaml.contains("default"), "{}", outcome.yaml);
}

#[test]
fn a_cluster_role_that_is_not_in_the_input_is_bound_in_each_namespace() {
    let bind = |role| binding("ClusterRoleBinding", role, &[account("ops", "operator")]);
    let outcome = RUN.on(&stream(&[
        bind("view"),
        bind("system:auth-delegator"),
        deployment(json!({})),
    ]));
    assert_eq!(
        outline(&outcome.objects)[..3],
        [
            "RoleBinding a/view",
            "RoleBinding b/view",
            "RoleBinding ops/view"
        ]
    );
    assert_eq!(outcome.objects[0]["roleRef"]["kind"], "ClusterRole");
    let create = |group, plural| rule(group, &[plural], &["create"]);
    let reviews = [
        create("authentication.k8s.io", "tokenreviews"),
        create("authorization.k8s.io", "subjectaccessreviews"),
    ];
    assert_eq!(cluster_rules(&outcome.admin), reviews);
    assert_says(&super::sidecar_args(&outcome.user), "--virtual-namespaces");
}

#[test]
fn an_aggregated_role_gets_the_rules_of_its_parts() {
    let mut input = install(&[]);
    input[1]["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "r"}}]});
    for (name, label) in [("pods", "r"), ("secrets", "other")] {
        let mut part = cluster_role(name, &[rule("", &[name], &["get"])]);
        part["metadata"]["labels"] = json!({"part": label});
        input.push(part);
    }
    let outcome = RUN.on(&stream(&input));
    assert_grants_in_set(&outcome.objects, &["a get /pods", "b get /pods"]);
    assert_eq!(outline(&outcome.admin), ["ClusterRole /secrets.ops"]);
}

#[test]
fn a_placeholder_namespace_is_corrected_only_for_an_account_that_the_input_creates() {
    let mut input = pods();
    input[0]["subjects"] = json!([account("placeholder", "operator")]);
    assert_says(
        &RUN.on(&stream(&input)).notes,
        "is left for the account placeholder/operator",
    );

    input.push(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}}),
    );
    let outcome = RUN.on(&stream(&input));
    assert_eq!(
        outcome.find("RoleBinding")["subjects"],
        json!([account("ops", "operator")])
    );
}

#[test]
fn a_home_is_required_only_when_a_binding_must_name_it() {
    let run = Run { home: None, ..RUN };
    let mut input = pods();
    assert_says(&run.error(&stream(&input)), "with --namespace");
    assert_eq!(
        outline(&run.on(&stream(&input[2..])).objects),
        ["Deployment /operator"]
    );
    let for_admin = run.split(&stream(&input[2..])).unwrap_err();
    assert_says(&for_admin.to_string(), "with --namespace");
    let mut role = rbac("Role", "r");
    role["rules"] = json!([]);
    assert_says(&run.error(&stream(&[role])), "with --namespace");

    let metadata = json!({"name": "operator", "namespace": "default"});
    input.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    assert_says(&run.error(&stream(&input)), "with --namespace");

    input[2]["metadata"]["namespace"] = "default".into();
    assert_grants_in_set(
        &run.on(&stream(&input)).objects,
        &["a list /pods", "b list /pods", "default list /pods"],
    );
}

#[test]
fn sets_that_only_a_cluster_can_resolve_are_refused() {
    let of_kind =
        Some("sets: {default: {namespaces: [a], kinds: {pods: {namespacePattern: 't-*'}}}}");
    let runs = [
        Run {
            flags: "--all-namespaces",
            ..RUN
        },
        Run {
            flags: "--namespace-pattern t-*",
            ..RUN
        },
        Run {
            flags: "",
            config: of_kind,
            ..RUN
        },
    ];
    for run in runs {
        assert_says(
            &run.error(&stream(&pods())),
            "cannot be turned into Roles offline",
        );
    }
}

#[test]
fn a_selector_gives_each_account_one_cluster_role_that_only_a_joining_namespace_binds() {
    let run = Run {
        flags: "--namespace-selector tenant=shop",
        admin_roles: true,
        ..RUN
    };
    let input = stream(&[pods(), vec![configuration(json!([{"name": "one"}]))]].concat());
    assert_says(&run.error(&input), "add --admin-output");
    let outcome = run.split(&input).unwrap();
    assert_grants(&outcome.admin, &["ops list /pods"]);
    let joining = outcome.admin.last().unwrap();
    assert_eq!(joining["metadata"]["name"], "nsmux-set:ops:operator");
    assert_eq!(joining["rules"], json!([rule("", &["pods"], &["list"])]));
    let namespaces = rule("", &["namespaces"], &["get", "list", "watch"]);
    assert_eq!(cluster_rules(&outcome.admin), [namespaces]);
    let webhook = &super::of_kind(&outcome.admin, "ValidatingWebhookConfiguration")["webhooks"][0];
    let by_label = json!([{"key": "tenant", "operator": "In", "values": ["shop"]}]);
    assert_eq!(webhook["namespaceSelector"]["matchExpressions"], by_label);
    assert_says(
        &outcome.report,
        "its accounts may read all Namespace objects",
    );
    assert_says(
        &outcome.report,
        "kubectl label namespace ops tenant=shop &&",
    );

    let binds = Run {
        grants: &["bind"],
        ..run
    }
    .split(&input)
    .unwrap();
    let bind = named(
        rule(RBAC, &["clusterroles"], &["bind"]),
        &["nsmux-set:ops:operator"],
    );
    assert_eq!(binds.admin.last().unwrap()["rules"], json!([bind]));

    for flags in [
        "--namespace-selector tenant!=shop",
        "--namespace-selector !tenant",
    ] {
        let error = Run { flags, ..RUN }.split(&input).unwrap_err();
        assert_says(&error.to_string(), "as in tenant=shop");
    }
}
