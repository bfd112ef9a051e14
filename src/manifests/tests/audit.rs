//! `nsmux audit`, on files that `inject` would not make.

use serde_json::{Value, json};

use super::{RUN, Run, assert_says, inputs::*, stream};
use crate::manifests::{
    Audit, Commands, Grants, Install, Tenancy, guard::Guard, read, require_plain,
};

fn tenancy() -> Tenancy {
    let namespaces = ["ops", "a", "b"].map(String::from).into();
    Tenancy {
        namespaces,
        selector: None,
    }
}

/// Each finding's grant, or what it allows if it has none.
fn findings(objects: &[Value]) -> Vec<String> {
    let documents = read("admin.yaml", &stream(objects)).unwrap();
    let audit = Audit::new(&documents, &tenancy(), &Grants::new()).unwrap();
    assert_eq!(audit.allowed, audit.findings.is_empty());
    Vec::from_iter(
        audit
            .findings
            .into_iter()
            .map(|it| it.grant.unwrap_or(it.allows)),
    )
}

fn cluster_wide(rules: &[Value]) -> [Value; 2] {
    [
        cluster_role("r", rules),
        binding("ClusterRoleBinding", "r", &[account("ops", "operator")]),
    ]
}

/// The policy, its binding, a webhook configuration, and the right to patch that.
fn guarded() -> Vec<Value> {
    let rules = [
        rule(ADMISSION, &[CONFIGURATIONS], &["patch"]),
        rule("", &["pods"], &["list"]),
    ];
    let input = [
        install(&rules),
        vec![configuration(json!([{"name": "one"}]))],
    ]
    .concat();
    RUN.on(&stream(&input)).admin
}

#[test]
fn a_file_of_harmless_things_passes_without_any_label() {
    let mut file = role_in(
        "a",
        &[
            rule("", &["secrets"], &["*"]),
            rule("x.example", &["widgets/status"], &["*"]),
        ],
    )
    .to_vec();
    file.extend(cluster_wide(&[rule(
        "authentication.k8s.io",
        &["tokenreviews"],
        &["create"],
    )]));
    file.extend([
        widgets(),
        within("b", binding("RoleBinding", "view", &[account("x", "y")])),
    ]);
    assert_eq!(findings(&file), [""; 0]);
}

#[test]
fn each_way_to_more_is_found() {
    let secrets = || [rule("", &["secrets"], &["get"])];
    let set = |mut object: Value, path: &[&str], value: Value| {
        *path
            .iter()
            .fold(&mut object, |parent, key| &mut parent[key]) = value;
        object
    };
    let bind = |kind, role| binding(kind, role, &[account("ops", "operator")]);
    let [reviews, to_operator] = cluster_wide(&[rule(
        "authentication.k8s.io",
        &["tokenreviews"],
        &["create"],
    )]);
    let everybody = json!([{"kind": "Group", "name": "system:unauthenticated"}]);
    let label = json!({"rbac.example/aggregate": "true"});
    let twice = [&cluster_wide(&secrets())[..], &[cluster_role("r", &[])]].concat();
    for (file, expected) in [
        (cluster_wide(&secrets()).to_vec(), "read:secrets@ALL"),
        (twice, "read:secrets@ALL"),
        (
            role_in("kube-system", &secrets()).to_vec(),
            "read:secrets@kube-system",
        ),
        (
            role_in("a", &[rule("", &["*"], &["get"])]).to_vec(),
            "reach *, whatever",
        ),
        (
            role_in("a", &[rule("*", &["pods"], &["get"])]).to_vec(),
            "reach pods.*, whatever",
        ),
        (
            role_in("a", &[rule(RBAC, &["roles"], &["*"])]).to_vec(),
            "bind:roles",
        ),
        (role_in("a", &secrets())[1..].to_vec(), "role/local"),
        (
            vec![bind("ClusterRoleBinding", "view")],
            "clusterrole/view@ALL",
        ),
        (
            vec![within("a", bind("RoleBinding", "cluster-admin"))],
            "reach *.*, whatever",
        ),
        (
            vec![bind("RoleBinding", "view")],
            "whichever namespace kubectl defaults to",
        ),
        (
            vec![
                reviews.clone(),
                set(to_operator.clone(), &["subjects"], everybody),
            ],
            "group:system:unauthenticated",
        ),
        (
            vec![
                reviews.clone(),
                set(to_operator, &["metadata", "finalizers"], json!(["x/y"])),
            ],
            "with a finalizer",
        ),
        (
            vec![set(cluster_role("r", &[]), &["aggregationRule"], json!({}))],
            "by aggregation",
        ),
        (
            vec![set(
                cluster_role("r", &secrets()),
                &["metadata", "labels"],
                label,
            )],
            "add rights on secrets",
        ),
        (
            vec![cluster_role("system:node", &[])],
            "the cluster's own roles",
        ),
        (
            vec![configuration(json!([{"name": "one"}]))],
            "in other tenants' namespaces",
        ),
        (
            vec![within("a", object("y.example/v1", "Thing", "t"))],
            "thing.y.example/t",
        ),
        (
            vec![within("a", object("v1", "Namespace", "a"))],
            "namespace/a",
        ),
    ] {
        assert_says(&findings(&file).join("\n"), expected);
    }
}

#[test]
fn a_policy_counts_as_a_guard_only_if_it_is_exactly_one() {
    assert_eq!(findings(&guarded()), [""; 0]);
    let edits: [fn(&mut Vec<Value>); 9] = [
        |file| drop(file.remove(1)),
        |file| file[0]["spec"]["failurePolicy"] = "Ignore".into(),
        |file| drop(file[0]["spec"]["validations"].as_array_mut().unwrap().pop()),
        |file| {
            file[0]["spec"]["variables"][2]["expression"] =
                r#"["system:serviceaccount:ops:other"]"#.into()
        },
        |file| file[0]["spec"]["variables"][3]["expression"] = "[]".into(),
        |file| file[0]["metadata"]["ownerReferences"] = json!([{"kind": "Node", "name": "gone"}]),
        |file| file[1]["spec"]["validationActions"] = json!(["Audit"]),
        |file| file.push(file[1].clone()),
        |file| {
            file[4]["subjects"] = json!([{"kind": "Group", "name": "system:serviceaccounts:ops"}])
        },
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        let mut file = guarded();
        edit(&mut file);
        assert!(
            findings(&file).contains(&format!("unguarded:{CONFIGURATIONS}")),
            "{number}"
        );
    }
}

#[test]
fn an_exact_guard_must_still_hold_the_operator_to_the_promise() {
    let remade = |edit: fn(&mut Guard)| {
        let documents = read("admin.yaml", &stream(&guarded())).unwrap();
        let (mut guard, _) = Guard::read(&documents[0], &documents).unwrap();
        edit(&mut guard);
        let made = guard.documents(&Install::of(&documents[0], &[]).unwrap());
        let made = Vec::from_iter(made.iter().map(|one| json!(one.object())));
        assert_ne!(made[0]["metadata"]["name"], documents[0].name());
        findings(&[&made, &guarded()[2..]].concat()).join(" ")
    };
    assert_eq!(
        remade(|it| it.resources.push("/namespaces".into())),
        "webhook:namespaces"
    );
    assert_says(&remade(|it| it.keys.clear()), "unguarded:");
    assert_says(&remade(|it| it.writers[0].push('x')), "unguarded:");
    assert_says(
        &remade(|it| it.writers.push("alice".into())),
        "validatingadmissionpolicy/",
    );
}

#[test]
fn a_selector_must_be_the_tenants() {
    let mut file = guarded();
    let values = "/webhooks/0/namespaceSelector/matchExpressions/0/values";
    *file[2].pointer_mut(values).unwrap() = json!(["a", "other"]);
    assert_says(&findings(&file)[0], "in other tenants' namespaces");

    let run = Run {
        flags: "--namespace-selector tenant=shop",
        ..RUN
    };
    let input = stream(&[pods(), vec![configuration(json!([{"name": "one"}]))]].concat());
    let documents = run.inject(&input, true).unwrap().for_admin;
    for (selector, is_allowed) in [
        ("tenant=shop", true),
        ("tenant=bank", false),
        ("tenant=shop,tier=a", false),
    ] {
        let tenancy = Tenancy {
            selector: selector.parse().ok(),
            ..tenancy()
        };
        assert_eq!(
            Audit::new(&documents, &tenancy, &Grants::new())
                .unwrap()
                .allowed,
            is_allowed
        );
    }
}

#[test]
fn no_command_is_made_from_labels_that_are_not_one_install_of_the_tenants() {
    let has_commands = |label: &str, value: &str, objects: std::ops::Range<usize>| {
        let mut file = guarded();
        file[objects]
            .iter_mut()
            .for_each(|one| one["metadata"]["labels"][label] = value.into());
        Commands::of(&read("admin.yaml", &stream(&file)).unwrap(), &tenancy()).is_some()
    };
    assert!(has_commands("nsmux/home", "a", 0..5));
    assert!(!has_commands("nsmux/home", "other", 0..5));
    assert!(!has_commands("nsmux/install", "x; true", 0..5));
    assert!(!has_commands("nsmux/revision", "r1", 3..4));
    assert!(!has_commands("nsmux/revision", "kept", 0..5));
}

#[test]
fn a_file_that_kubectl_may_divide_in_another_way_is_refused() {
    assert!(require_plain("f", b"\xef\xbb\xbf---\r\na: 1\r\n--- # note\r\nb: 2").is_ok());
    for text in [
        "a: 1\r---\rb: 2",
        "a: 1\n...\nb: 2",
        "a: 1\n\u{feff}---\nb: 2",
        "a: 1\n--- {b: 2}",
    ] {
        assert!(require_plain("f", text.as_bytes()).is_err(), "{text:?}");
    }
}
