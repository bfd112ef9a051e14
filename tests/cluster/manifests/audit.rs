//! `nsmux audit` as an administrator and a pull request's gate run it.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use super::{assert_fails_saying, nsmux, printed_command, read, tenant::rules_of_admin, unwrapped};
use crate::support::*;

const GRANTS: [&str; 2] = [
    "conversion/widgets.demo.example.com",
    "apiservice/v1.api.demo.example.com",
];

#[tokio::test]
async fn audit_passes_only_with_its_own_grants_and_the_tenants_namespaces() {
    let vendor = read("tests/cluster/manifests/webhook-operator.yaml");
    let vendor = vendor.replace("NAME", "demo").replace("HOME", "ops");
    let [crds, file] =
        ["crds.yaml", "admin.yaml"].map(|name| scratch().join(name).display().to_string());
    let grants = format!("--grant {} --grant {}", GRANTS[0], GRANTS[1]);
    let inject = format!(
        "inject --image nsmux:test -n ops --namespaces a,b --admin-output {file} --crd-output {crds}"
    );
    assert_fails_saying(&nsmux(&inject, &vendor).await, GRANTS[1]);
    assert_fails_saying(
        &nsmux(&format!("{inject} --grant *"), &vendor).await,
        "one thing",
    );
    nsmux(&format!("{inject} {grants}"), &vendor).await.ok();
    let for_admin = fs::read_to_string(&file).unwrap();
    let first_lines = String::from_iter(for_admin.lines().take(10));
    assert!(
        GRANTS.iter().all(|grant| first_lines.contains(grant)),
        "{for_admin}"
    );
    assert!(!for_admin.contains("\nkind: CustomResourceDefinition"));

    let audit = async |options: &str| nsmux(&format!("audit {crds} {file} {options}"), "").await;
    let report = audit(&format!("--namespaces ops,a,b {grants}")).await.ok();
    assert!(
        unwrapped(&report).contains("has them: widgets.demo.example.com"),
        "{report}"
    );
    assert_eq!(
        printed_command(&report, "To apply it"),
        printed_command(&for_admin, "An administrator runs")
    );

    let output = audit(&format!(
        "--namespaces ops,a,b --grant {} -o json",
        GRANTS[0]
    ))
    .await;
    assert_eq!(output.status.code(), Some(1));
    let findings: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(
        (&findings["allowed"], &findings["crds"]),
        (&json!(false), &json!(["widgets.demo.example.com"]))
    );
    let verdicts = findings["findings"].as_array().unwrap().iter();
    let verdicts = Vec::from_iter(verdicts.map(|it| json!([it["grant"], it["approved"]])));
    assert_eq!(
        verdicts,
        [json!([GRANTS[0], true]), json!([GRANTS[1], false])]
    );

    let output = audit(&format!("--namespaces ops,a {grants}")).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(
        output.stdout.contains("write:secrets@b") && !output.stdout.contains("kubectl"),
        "{output:?}"
    );
}

/// Older releases of Kubernetes differ in a few kinds.
#[tokio::test]
async fn the_table_of_what_admin_may_do_is_the_api_servers() {
    let cluster = Cluster::shared().await;
    let mut real = BTreeSet::new();
    for rule in rules_of_admin(&cluster).await.as_array().unwrap() {
        let each = |key: &str| {
            rule[key]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it.as_str().unwrap())
        };
        for (group, resource) in
            each("apiGroups").flat_map(|it| each("resources").map(move |one| (it, one)))
        {
            let (plural, part) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
            let kind = format!("{plural}.{group}");
            real.extend(
                each("verbs").map(|verb| format!("{}{part} {verb}", kind.trim_end_matches('.'))),
            );
        }
    }
    let table = read("src/manifests/promise/admin.txt");
    let mut ours = BTreeSet::new();
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        let (resource, verbs) = line.split_once(' ').unwrap();
        let verbs = verbs.replace("read", "get list watch");
        let verbs = verbs.replace("write", "create update patch delete deletecollection");
        ours.extend(verbs.split(' ').map(|verb| format!("{resource} {verb}")));
    }
    let differs = |right: &&String| cluster.minor() >= 34 || !right.contains(".resource.k8s.io");
    assert_eq!(
        Vec::from_iter(ours.difference(&real).filter(differs)),
        [""; 0]
    );
}
