//! What `inject` makes lives as long as what needs it, under Helm's and Argo CD's hooks.

use serde_json::{Value, json};

use super::{RUN, Run, inputs::*, of_kind, stream};
use crate::manifests::Part;

fn annotated(mut objects: Vec<Value>, annotations: &Value) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]["annotations"] = annotations.clone();
    }
    objects
}

fn hook() -> Value {
    json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-succeeded"})
}

#[test]
fn the_sidecars_files_come_before_a_hook_and_outlast_its_start() {
    for (of_workload, of_files) in [
        (
            hook(),
            json!({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "-1"}),
        ),
        (
            json!({"argocd.argoproj.io/hook": "PreSync", "argocd.argoproj.io/hook-delete-policy": "HookSucceeded"}),
            json!({"argocd.argoproj.io/hook": "PreSync", "argocd.argoproj.io/sync-wave": "-1"}),
        ),
        (
            json!({"argocd.argoproj.io/sync-wave": "-3"}),
            json!({"argocd.argoproj.io/sync-wave": "-4"}),
        ),
    ] {
        let outcome = RUN.on(&stream(&annotated(pods(), &of_workload)));
        assert_eq!(
            outcome.find("ConfigMap")["metadata"]["annotations"],
            of_files
        );
    }
}

#[test]
fn a_hooks_role_and_a_lasting_one_of_its_name_stay_two() {
    let input = [annotated(pods()[..2].to_vec(), &hook()), pods()].concat();
    let outcome = RUN.on(&stream(&input));
    let in_a = outcome
        .objects
        .iter()
        .filter(|one| one["metadata"]["namespace"] == "a");
    let [role, binding, lasting_role, lasting_binding] = Vec::from_iter(in_a)[..] else {
        panic!("{}", outcome.yaml)
    };
    assert_eq!(role["metadata"]["annotations"], hook());
    assert_eq!(binding["roleRef"]["name"], role["metadata"]["name"]);
    assert!(lasting_role["metadata"]["annotations"].is_null());
    assert_eq!(
        lasting_binding["roleRef"]["name"],
        lasting_role["metadata"]["name"]
    );
    assert_ne!(role["metadata"]["name"], lasting_role["metadata"]["name"]);
}

#[test]
fn the_administrators_part_has_no_hooks_unless_one_release_holds_both_parts() {
    let reviews = rule("authentication.k8s.io", &["tokenreviews"], &["create"]);
    let input = stream(&annotated(
        install(&[reviews, rule("", &["pods"], &["list"])]),
        &hook(),
    ));
    let apart = Run {
        admin_roles: true,
        ..RUN
    }
    .on(&input);
    assert!(!json!(apart.admin).to_string().contains("helm.sh"));
    let all = Run {
        admin_roles: true,
        part: Some(Part::All),
        ..RUN
    }
    .on(&input);
    for kind in ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"] {
        assert_eq!(of_kind(&all.admin, kind)["metadata"]["annotations"], hook());
    }
}
