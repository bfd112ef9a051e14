use serde_json::{Value, json};

use super::{Outcome, RUN, Run, assert_says, cluster_rules, inputs::*, of_kind, outline, stream};

fn run(rules: &[Value], objects: &[Value]) -> Outcome {
    let rules = [rules, &[rule("", &["pods"], &["list"])]].concat();
    RUN.on(&stream(&[&install(&rules), objects].concat()))
}

#[test]
fn the_tenants_namespaces_are_anded_into_each_selector() {
    let theirs = json!({"key": "skip", "operator": "DoesNotExist"});
    let selector = json!({"matchLabels": {"on": "yes"}, "matchExpressions": [theirs]});
    let hooks =
        configuration(json!([{"name": "one"}, {"name": "two", "namespaceSelector": selector}]));
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "p"}, "spec": {"policyName": "p"},
    });
    let granted = Run {
        grants: &["validatingadmissionpolicybinding/p"],
        ..RUN
    };
    let outcome = granted.on(&stream(&[pods(), vec![hooks, policy]].concat()));
    let ours = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["a", "b", "ops"]});
    for webhooks in [
        &outcome.find("ValidatingWebhookConfiguration")["webhooks"],
        &outcome.admin[0]["webhooks"],
    ] {
        assert_eq!(
            webhooks[0]["namespaceSelector"],
            json!({"matchExpressions": [ours]})
        );
        let both = json!({"matchLabels": {"on": "yes"}, "matchExpressions": [theirs, ours]});
        assert_eq!(webhooks[1]["namespaceSelector"], both);
    }
    let selector = &outcome.admin[1]["spec"]["matchResources"]["namespaceSelector"];
    assert_eq!(*selector, json!({"matchExpressions": [ours]}));
}

#[test]
fn rules_name_only_the_installs_namespaced_kinds_and_what_admin_may_write_but_for_rbac() {
    let narrowed = |run: Run, group: &str, resources: &[&str]| {
        let rules = json!([{"apiGroups": [group], "resources": resources}]);
        let hooks = configuration(json!([{"name": "one", "rules": rules}]));
        let more = vec![hooks, widgets(), crd("globes", "Globe", "Cluster")];
        let outcome = run.on(&stream(&[pods(), more].concat()));
        let webhook = &of_kind(&outcome.admin, "ValidatingWebhookConfiguration")["webhooks"][0];
        let rules = webhook["rules"].as_array().unwrap().iter();
        Vec::from_iter(rules.map(|rule| format!("{}{}", rule["apiGroups"], rule["resources"])))
            .concat()
    };
    assert_eq!(
        narrowed(RUN, "x.example", &["*/*"]),
        r#"["x.example"]["widgets","widgets/status","widgets/scale"]"#
    );
    let core = [
        "pods",
        "namespaces",
        "nodes",
        "pods/binding",
        "resourcequotas",
        "configmaps/*",
    ];
    assert_eq!(narrowed(RUN, "", &core), r#"[""]["pods","configmaps/*"]"#);
    assert_eq!(narrowed(RUN, RBAC, &["rolebindings", "*"]), "");
    let all = narrowed(RUN, "*", &["*"]);
    assert_says(&all, "deployments");
    for absent in ["*", "rbac", "namespaces", "globes", "/"] {
        assert!(!all.contains(absent), "{all}");
    }
    let granted = Run {
        grants: &["webhook:globes.x.example"],
        ..RUN
    };
    assert_eq!(
        narrowed(granted, "x.example", &["*"]),
        r#"["x.example"]["widgets","globes"]"#
    );
}

#[test]
fn a_webhook_that_calls_another_server_than_the_tenants_is_withheld() {
    let mut hooks = configuration(json!([{"name": "one"}, {"name": "two"}, {"name": "three"}]));
    hooks["webhooks"][0]["clientConfig"] = json!({"url": "https://hooks.example"});
    hooks["webhooks"][1]["clientConfig"]["service"]["namespace"] = "other".into();
    let outcome = run(&[], &[hooks]);
    assert_eq!(outcome.admin[0]["webhooks"].as_array().unwrap().len(), 1);
    assert_says(&outcome.report, "--grant webhook-server:other");
}

#[test]
fn a_configuration_keeps_its_name_only_if_a_program_may_look_it_up() {
    let name = |verbs: &[&str], annotations: Value| {
        let mut hooks = configuration(json!([]));
        hooks["metadata"]["annotations"] = annotations;
        let outcome = run(&[rule(ADMISSION, &[CONFIGURATIONS], verbs)], &[hooks]);
        of_kind(&outcome.admin, "ValidatingWebhookConfiguration")["metadata"]["name"].clone()
    };
    let injected = || json!({"cert-manager.io/inject-ca-from": "ops/serving"});
    assert_eq!(name(&["list"], json!({})), "hooks.ops");
    assert_eq!(name(&["list", "patch"], injected()), "hooks.ops");
    assert_eq!(name(&["list", "patch"], json!({})), "hooks");
    assert_eq!(name(&["get", "patch"], injected()), "hooks");
}

#[test]
fn writes_are_limited_to_the_installs_own_objects() {
    let writes = |rule: Value| {
        let outcome = run(&[rule], &[configuration(json!([]))]);
        let mut rules = cluster_rules(&outcome.admin);
        for rule in &mut rules {
            let verbs = rule["verbs"].as_array_mut().unwrap();
            verbs.retain(|verb| !["get", "list", "watch"].contains(&verb.as_str().unwrap()));
        }
        rules.retain(|rule| rule["verbs"] != json!([]));
        rules
    };
    let own = [named(
        rule(ADMISSION, &[CONFIGURATIONS], &["update", "patch"]),
        &["hooks"],
    )];
    assert_eq!(writes(rule(ADMISSION, &[CONFIGURATIONS], &["*"])), own);
    assert_eq!(writes(rule(ADMISSION, &["*"], &["*"])), own);
    assert_eq!(
        writes(rule("*", &[CONFIGURATIONS], &["create", "update", "patch"])),
        own
    );
    assert_eq!(
        writes(named(
            rule(ADMISSION, &[CONFIGURATIONS], &["*"]),
            &["hooks", "theirs"]
        )),
        own
    );
    assert_eq!(
        writes(named(
            rule(ADMISSION, &[CONFIGURATIONS], &["*"]),
            &["theirs"]
        )),
        [""; 0]
    );
    assert_eq!(
        writes(rule(
            "apiregistration.k8s.io",
            &["apiservices", "apiservices/status"],
            &["*"]
        )),
        [""; 0]
    );
}

#[test]
fn the_policy_comes_before_the_rights_that_it_limits() {
    let outcome = run(
        &[rule(ADMISSION, &[CONFIGURATIONS], &["patch", "delete"])],
        &[configuration(json!([]))],
    );
    let expected = [
        "ValidatingAdmissionPolicy /nsmux.operator.ops.HASH",
        "ValidatingAdmissionPolicyBinding /nsmux.operator.ops.HASH",
        "ValidatingWebhookConfiguration /hooks",
        "ClusterRole /nsmux:ops:operator:operator",
        "ClusterRoleBinding /nsmux:ops:operator:operator",
    ];
    let name = super::text(&outcome.admin[0]["metadata"]["name"]);
    let expected = expected.map(|line| line.replace("HASH", name.rsplit('.').next().unwrap()));
    assert_eq!(outline(&outcome.admin), expected);
    assert_says(
        &outcome.report,
        &format!("(--grant write:{CONFIGURATIONS})"),
    );
}

#[test]
fn without_policies_an_operator_that_writes_its_ca_needs_a_grant() {
    let rules = [
        rule(ADMISSION, &[CONFIGURATIONS], &["patch"]),
        rule("", &["pods"], &["list"]),
    ];
    let input = stream(&[install(&rules), vec![configuration(json!([]))]].concat());
    let run = Run {
        policies: false,
        ..RUN
    };
    assert_says(
        &run.error(&input),
        "--grant unguarded:validatingwebhookconfigurations lets",
    );
    let granted = Run {
        grants: &["unguarded:validatingwebhookconfigurations"],
        ..run
    };
    let own = named(rules[0].clone(), &["hooks"]);
    assert_eq!(cluster_rules(&granted.split(&input).unwrap().admin), [own]);
}

#[test]
fn neither_labels_nor_a_name_pass_for_the_work_of_inject() {
    let mut hooks = configuration(json!([{"name": "one"}]));
    hooks["metadata"] = json!({"name": "hooks.ops", "labels": {"nsmux/home": "ops"}});
    let outcome = run(&[rule(ADMISSION, &[CONFIGURATIONS], &["get"])], &[hooks]);
    let webhook = &of_kind(&outcome.admin, "ValidatingWebhookConfiguration")["webhooks"][0];
    assert!(webhook["namespaceSelector"].is_object());
}

#[test]
fn an_injector_reads_only_its_own_objects_too() {
    let verbs = ["get", "list", "watch", "patch"];
    let rules = [
        rule(ADMISSION, &[CONFIGURATIONS], &verbs),
        rule("apiregistration.k8s.io", &["apiservices"], &verbs),
    ];
    let outcome = run(&rules, &[configuration(json!([]))]);
    let own = named(
        rule(
            ADMISSION,
            &[CONFIGURATIONS],
            &["get", "list", "watch", "patch"],
        ),
        &["hooks"],
    );
    assert_eq!(cluster_rules(&outcome.admin), [own]);
    let user = json!(outcome.user).to_string();
    assert_says(
        &user,
        &format!(r#""--names={CONFIGURATIONS}.{ADMISSION}/hooks""#),
    );
    assert_says(&user, r#""--empty=apiservices.apiregistration.k8s.io""#);
    // Without an administrator's file, nothing grants those names.
    assert!(!outcome.yaml.contains("--names="));
}
