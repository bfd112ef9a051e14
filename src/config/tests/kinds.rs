use super::*;
use crate::config::{ClusterKinds, KindName, WhenForbidden};

fn name(text: &str) -> KindName {
    KindName::parse(text, "test").unwrap()
}

fn check(text: &str, args: &[&str]) -> Result<Vec<String>, String> {
    let folder = Folder::new();
    let args = [&["--config=$/c.yaml", "--namespaces=a"], args].concat();
    let checked = folder
        .write("c.yaml", text)
        .load(&args)
        .unwrap()
        .check_kinds(&catalog());
    let warnings = checked.map_err(|problems| folder.relative(problems))?;
    Ok(warnings
        .iter()
        .map(|warning| folder.relative(warning))
        .collect())
}

#[test]
fn a_kind_is_found_as_kubectl_finds_it() {
    for (spellings, expected) in [
        (
            "deployments deployment Deployment DEPLOY deploy.apps deployments.v1.apps Deployment.v1.apps",
            "deployments.apps",
        ),
        ("events ev Event events. events.v1. events.v1", "events"),
        (
            "events.events.k8s.io Event.v1.events.k8s.io ev.events.k8s.io events.events",
            "events.events.k8s.io",
        ),
        ("pods", "pods"),
        ("pods.metrics.k8s.io PodMetrics", "pods.metrics.k8s.io"),
        (
            "clusterroles.rbac",
            "clusterroles.rbac.authorization.k8s.io",
        ),
        // A singular comes before another kind's short name.
        ("cm", "cms.example.com"),
    ] {
        for spelling in spellings.split(' ') {
            assert_eq!(
                catalog()
                    .find(&name(spelling))
                    .map(ToString::to_string)
                    .as_deref(),
                Some(expected),
                "{spelling}"
            );
        }
    }
    for unknown in [
        "deployments.batch",
        "deployments.",
        "secrets.apps",
        "widgets",
    ] {
        assert_eq!(catalog().find(&name(unknown)), None, "{unknown}");
    }
}

#[test]
fn a_bare_name_spares_its_namesakes_and_covers_every_version() {
    let events = catalog().pick(&name("events"));
    assert!(events.is(&resource("events")));
    assert!(events.is(&Resource {
        version: "v2".into(),
        ..resource("events")
    }));
    assert!(!events.is(&resource("events.events.k8s.io")));
}

#[test]
fn a_kind_that_is_installed_later_is_matched_by_its_spelling() {
    for spelling in ["deploy", "Deployment.apps", "deployments.v1.apps"] {
        let pick = Catalog::default().pick(&name(spelling));
        assert!(
            pick.is(&resource("deployments.apps")) && !pick.is(&resource("pods")),
            "{spelling}"
        );
    }
}

#[test]
fn an_unknown_kind_is_a_warning_with_the_near_miss() {
    let text = "sets:\n  x:\n    kinds:\n      secrest: {}\n      deployments.extensions: {}\n      widgets: {}";
    let warnings = check(text, &["--empty=IngresClass"]).unwrap();
    let unknown = "is known, so this has no effect until it is installed";
    assert_eq!(
        warnings,
        [
            format!("c.yaml:4: no kind secrest {unknown}; did you mean secrets?"),
            format!(
                "c.yaml:5: no kind deployments.extensions {unknown}; did you mean deployments.apps?"
            ),
            format!("c.yaml:6: no kind widgets {unknown}"),
            format!(
                "--empty: no kind IngresClass {unknown}; did you mean ingressclasses.networking.k8s.io?"
            ),
        ]
    );
}

#[test]
fn a_kind_in_the_wrong_section_or_given_twice_is_refused() {
    let text = "sets:\n  x:\n    kinds:\n      nodes: {}\n      po: {}\n      Pod: {}\nclusterKinds:\n  secrets: {}";
    let message = check(text, &["--empty=pods"]).unwrap_err();
    for expected in [
        "c.yaml:4: nodes is cluster-scoped",
        "c.yaml:6: Pod is the same kind as po at c.yaml:5",
        "c.yaml:8: secrets is namespaced",
        "--empty: pods is namespaced",
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_empty_flag_adds_to_the_files_rule_for_the_same_kind() {
    let folder = Folder::new();
    folder.write("c.yaml", "clusterKinds: {no: {labelSelector: a=b}}");
    let settings = folder
        .load(&["--config=$/c.yaml", "--namespaces=a", "--empty=Node"])
        .unwrap();
    let kinds = ClusterKinds::new(&settings, &catalog());
    let nodes = kinds.get(&resource("nodes")).unwrap();
    assert_eq!(
        (nodes.label_selector.as_str(), nodes.when_forbidden),
        ("a=b", WhenForbidden::Empty)
    );
    assert_eq!(
        kinds.get(&resource("ingressclasses.networking.k8s.io")),
        None
    );
}

#[test]
fn names_of_objects_come_from_the_file_and_the_flag_and_reach_a_sidecar() {
    let folder = Folder::new();
    folder.write("c.yaml", "clusterKinds: {no: {names: [007, 'b, a']}}");
    let args = [
        "--namespaces=a",
        "--config=$/c.yaml",
        "--names=Node/c, nodes/a,",
    ];
    let settings = folder.load(&args).unwrap();
    let kinds = crate::config::ClusterKinds::new(&settings, &catalog());
    let names = kinds.get(&resource("nodes")).unwrap().names;
    assert_eq!(crate::config::names::join(names), "007,a,b,c");
    assert!(
        settings
            .bundle("/")
            .args
            .contains(&"--names=Node/c,nodes/a".into())
    );

    for (names, expected) in [
        ("[]", "is empty"),
        ("['op-*']", "not the name of one object"),
    ] {
        assert_refused(
            config(format!("clusterKinds: {{nodes: {{names: {names}}}}}")),
            expected,
        );
    }
    for (flag, expected) in [
        ("nodes", "not KIND/NAME"),
        ("nodes/", "not the name"),
        ("nodes/a=b", "not the name"),
    ] {
        assert_refused(flags(&["--namespaces=a", "--names", flag]), expected);
    }
    let namespaced = flags(&["--namespaces=a", "--names=pods/x"]).unwrap();
    let problems = namespaced.check_kinds(&catalog()).unwrap_err();
    assert!(problems.to_string().contains("pods is namespaced"));
}
