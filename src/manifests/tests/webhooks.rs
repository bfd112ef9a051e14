use serde_json::{Value, json};

use super::{Outcome, RUN, assert_says, inputs::*, outline, stream};

const ADMISSION: &str = "admissionregistration.k8s.io";
const CONFIGURATIONS: &str = "validatingwebhookconfigurations";

fn configuration(webhooks: Value) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hooks"}, "webhooks": webhooks,
    })
}

fn run(rules: &[Value], objects: &[Value]) -> Outcome {
    RUN.on(&stream(&[&install(rules), objects].concat()))
}

fn of_kind<'a>(outcome: &'a Outcome, kind: &str) -> &'a Value {
    outcome
        .admin
        .iter()
        .find(|one| one["kind"] == kind)
        .unwrap()
}

fn named(mut rule: Value, names: &[&str]) -> Value {
    rule["resourceNames"] = names.into();
    rule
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
    let outcome = run(&[], &[hooks, policy]);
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
fn what_no_selector_narrows_is_reported() {
    let rules = json!([
        {"apiGroups": ["x.example"], "resources": ["*/*"]},
        {"apiGroups": [""], "resources": ["pods", "namespaces", "nodes/status"]},
        {"apiGroups": ["*"], "resources": ["*"], "scope": "Namespaced"},
    ]);
    let mut converted = crd("widgets", "Widget", "Namespaced");
    converted["spec"]["conversion"] = json!({"strategy": "Webhook"});
    let service = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "v1.y.example"}, "spec": {"service": {"name": "s"}},
    });
    let hooks = configuration(json!([{"name": "one", "rules": rules}]));
    let outcome = run(
        &[],
        &[hooks, crd("globes", "Globe", "Cluster"), converted, service],
    );
    for expected in [
        "also applies to everybody's globes.x.example, nodes, which",
        "widgets.x.example has a conversion webhook",
        "APIService v1.y.example serves its API to every tenant",
    ] {
        assert_says(&outcome.report, expected);
        assert_says(&outcome.notes, expected);
    }
}

#[test]
fn a_configuration_keeps_its_name_only_if_a_program_may_look_it_up() {
    let name = |verbs: &[&str], annotations: Value| {
        let mut hooks = configuration(json!([]));
        hooks["metadata"]["annotations"] = annotations;
        let outcome = run(&[rule(ADMISSION, &[CONFIGURATIONS], verbs)], &[hooks]);
        of_kind(&outcome, "ValidatingWebhookConfiguration")["metadata"]["name"].clone()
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
        let role = outcome
            .admin
            .iter()
            .find(|one| one["kind"] == "ClusterRole");
        let mut rules = role.map_or(Vec::new(), |role| role["rules"].as_array().unwrap().clone());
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
        "ValidatingAdmissionPolicy /nsmux.operator.ops",
        "ValidatingAdmissionPolicyBinding /nsmux.operator.ops",
        "ValidatingWebhookConfiguration /hooks",
        "ClusterRole /nsmux:ops:operator:operator",
        "ClusterRoleBinding /nsmux:ops:operator:operator",
    ];
    assert_eq!(outline(&outcome.admin), expected);
    assert_says(&outcome.report, "a policy lets it change only caBundle");
    assert_says(
        &outcome.report,
        &format!("delete on {CONFIGURATIONS}.{ADMISSION}: only the administrator"),
    );
}

#[test]
fn neither_labels_nor_a_name_pass_for_the_work_of_inject() {
    let mut hooks = configuration(json!([{"name": "one"}]));
    hooks["metadata"] = json!({"name": "hooks.ops", "labels": {"nsmux/home": "ops"}});
    let outcome = run(&[rule(ADMISSION, &[CONFIGURATIONS], &["get"])], &[hooks]);
    let webhook = &of_kind(&outcome, "ValidatingWebhookConfiguration")["webhooks"][0];
    assert!(webhook["namespaceSelector"].is_object());
    assert_says(&outcome.report, "hooks.ops must keep its name");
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
            &["patch", "get", "list", "watch"],
        ),
        &["hooks"],
    );
    assert_eq!(of_kind(&outcome, "ClusterRole")["rules"], json!([own]));
    let user = json!(outcome.user).to_string();
    assert_says(
        &user,
        &format!(r#""--names={CONFIGURATIONS}.{ADMISSION}/hooks""#),
    );
    assert_says(&user, r#""--empty=apiservices.apiregistration.k8s.io""#);
    // Without an administrator's file, nothing grants those names.
    assert!(!outcome.yaml.contains("--names="));
}
