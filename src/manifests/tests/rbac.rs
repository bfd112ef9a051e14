use serde_json::{Value, json};

use super::{RUN, Run, assert_grants, assert_says, deployment, grants, inputs::*, outline, stream};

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
fn a_wildcard_reaches_per_kind_sets_and_says_what_it_cannot_exclude() {
    let config = "sets: {default: {namespaces: [a], kinds: {secrets: {namespaces: [c]}}}}";
    let run = Run {
        flags: "",
        config: Some(config),
        ..RUN
    };
    let outcome = run.on(&stream(&install(&[rule("", &["*"], &["get"])])));
    assert_grants_in_set(&outcome.objects, &["a get /*", "c get /secrets"]);
    assert_says(&outcome.notes, "its * also grants secrets in a");
    assert_says(&outcome.notes, "get on componentstatuses, ");
}

#[test]
fn a_workload_keeps_its_rules_in_its_own_namespace_which_stays_out_of_the_set() {
    let input = stream(&install(&[rule("", &["configmaps"], &["get"])]));
    let outcome = RUN.on(&input);
    let expected = [
        "a get /configmaps",
        "b get /configmaps",
        "ops get /configmaps",
    ];
    assert_grants(&outcome.objects, &expected);
    assert_eq!(
        outcome.pod()["initContainers"][0]["args"][5],
        "--namespaces=a,b"
    );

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
fn rules_that_no_role_can_grant_are_reported_and_offered_to_the_administrator() {
    let urls = json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]});
    let reviews = rule("authentication.k8s.io", &["tokenreviews"], &["create"]);
    let reads = rule("", &["nodes", "namespaces", "pods"], &["get", "list"]);
    let input = stream(&install(&[reads, reviews.clone(), urls.clone()]));
    let outcome = Run {
        flags: "--namespaces a",
        ..RUN
    }
    .on(&input);
    assert_grants_in_set(
        &outcome.objects,
        &["a get /namespaces", "a get /pods", "a list /pods"],
    );
    for expected in [
        "get, list on nodes: REQUIRED by a program that watches these, unless --stand-ins",
        "list on namespaces: REQUIRED",
        "create on tokenreviews.authentication.k8s.io: REQUIRED, to learn who calls it",
        "get on nonResourceURLs /metrics",
    ] {
        assert_says(&outcome.notes, expected);
    }

    let flags = "--namespaces a --empty no --virtual-namespaces";
    let covered = Run { flags, ..RUN }.on(&input);
    assert_says(
        &covered.notes,
        "    get on nodes, nonResourceURLs /metrics\n",
    );
    let names = [
        "ClusterRole /nsmux:ops:operator:operator",
        "ClusterRoleBinding /nsmux:ops:operator:operator",
    ];
    assert_eq!(outline(&covered.admin), names);
    assert_eq!(
        covered.admin[0]["rules"],
        json!([rule("", &["nodes"], &["get"]), reviews, urls])
    );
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
    input.extend([crd, globe]);
    let outcome = RUN.on(&stream(&input));
    assert_grants_in_set(
        &outcome.objects,
        &["a get x.example/widgets", "b get x.example/widgets"],
    );
    assert_eq!(
        outline(&outcome.admin)[..2],
        ["CustomResourceDefinition /globes.x.example", "Globe /g"]
    );
    assert_says(&outcome.notes, "objects that need an administrator");
}

#[test]
fn other_subjects_keep_their_cluster_role_and_gain_nothing() {
    let mut input = pods();
    let others = [
        account("monitoring", "operator"),
        json!({"kind": "Group", "name": "staff"}),
    ];
    input[0]["subjects"]
        .as_array_mut()
        .unwrap()
        .extend(others.clone());
    let outcome = RUN.on(&stream(&input));
    assert_eq!(
        outline(&outcome.admin),
        ["ClusterRoleBinding /r.ops", "ClusterRole /r"]
    );
    assert_says(
        &outcome.report,
        "monitoring/operator (not the tenant's) and the group staff, in the whole cluster\n    list on pods",
    );
    assert_eq!(outcome.admin[0]["subjects"], json!(others));
    assert_eq!(
        outcome.find("RoleBinding")["subjects"],
        json!([account("ops", "operator")])
    );
}

#[test]
fn the_account_of_a_workload_that_opts_out_keeps_its_cluster_role() {
    let mut input = pods();
    input[2]["metadata"]["annotations"] = json!({"nsmux/inject": "false"});
    let outcome = RUN.on(&stream(&input));
    assert_eq!(
        outline(&outcome.admin),
        ["ClusterRoleBinding /r.ops", "ClusterRole /r"]
    );
    assert_says(
        &outcome.report,
        "ops/operator, in the whole cluster\n    list on pods",
    );
}

#[test]
fn a_role_binding_to_a_cluster_role_does_not_spread_over_the_set() {
    let mut input = pods();
    input[0]["kind"] = "RoleBinding".into();
    let outcome = RUN.on(&stream(&input));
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
    assert_eq!(
        outline(&outcome.admin)[0],
        "ClusterRoleBinding /system:auth-delegator.ops"
    );
    assert_eq!(
        outcome.admin[1]["rules"],
        json!([rule("", &["namespaces"], &["list", "watch"])])
    );
    assert_says(
        &outcome.report,
        "whatever ClusterRole view covers: at cluster scope",
    );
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
    assert_eq!(outline(&outcome.admin), ["ClusterRole /secrets"]);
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
            flags: "--namespace-selector team=x",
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
