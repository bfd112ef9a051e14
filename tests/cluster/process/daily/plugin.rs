//! `kubectl nsmux`, and what a person is told of forbidden namespaces.

use super::*;

#[tokio::test]
async fn as_a_kubectl_plugin_it_needs_no_flags() {
    let person = Person::new().await;
    let get = async |flags: &str| {
        let output = person
            .shell(&format!("kubectl nsmux {NAMES} {flags}"))
            .await;
        let is_kubectls = |line: &str| line.starts_with("Warning:");
        assert!(output.stderr.lines().all(is_kubectls), "{output:?}");
        output.ok()
    };
    assert_eq!(get("").await, "a b");
    person.shell("kubectl nsmux use $a,$c,$z").await.ok();
    assert_eq!(get("").await, "a c");
    assert_eq!(get("--context other").await, "a b c");
    let listed = person.lines("kubectl nsmux get namespaces -o name").await;
    assert_eq!(listed, ["namespace/a", "namespace/c", "namespace/z"]);
    let other_program = "kubectl nsmux --context=other -- sh -c 'kubectl config current-context; grep -c Written $KUBECONFIG'";
    assert_eq!(person.lines(other_program).await, ["other", "1"]);

    // Neither the flag nor `config` is aimed at nsmux's own kubeconfig.
    person
        .shell("kubectl nsmux config use-context other && mv .kube/config moved")
        .await
        .ok();
    assert_eq!(get("--kubeconfig moved").await, "a b c");
    let failed = person
        .shell("kubectl nsmux get configmap absent --kubeconfig=moved")
        .await;
    assert_eq!(failed.status.code(), Some(1), "{failed:?}");
}

#[tokio::test]
async fn the_plugin_completes_as_kubectl_does() {
    let person = Person::new().await;
    for (typed, expected) in [
        ("u", &["use", "uncordon"][..]),
        ("get configmaps ''", &["a"]),
        ("--context other get configmaps ''", &["b"]),
        ("get configmaps -n ''", &["a", "b"]),
        ("get configmaps --context ''", &["closed", "other", "test"]),
    ] {
        let lines = person
            .lines(&format!("kubectl __complete nsmux {typed}"))
            .await;
        let mut offered: Vec<_> = lines
            .iter()
            .filter_map(|line| line.split(' ').next())
            .collect();
        assert_eq!(offered.pop(), Some(":4"), "{typed}");
        let mut expected = expected.to_vec();
        offered.sort();
        expected.sort();
        assert_eq!(offered, expected, "{typed}");
    }
}

#[tokio::test]
async fn forbidden_namespaces_take_one_line_and_the_403_names_the_way_around() {
    let person = Person::new().await;
    let closed = Vec::from_iter((0..40).map(|number| format!("closed-{number}"))).join(",");
    let get = async |flags: &str| {
        let line = format!("nsmux run --namespaces $a,{closed} {flags} -- kubectl {NAMES}");
        person.shell(&line).await
    };
    let refused = get("").await;
    assert!(
        refused.stderr.contains("give nsmux --on-forbidden skip"),
        "{refused:?}"
    );

    let skipped = get("--on-forbidden skip").await;
    let lines: Vec<_> = skipped.stderr.lines().collect();
    // nsmux's, and the Warning header as kubectl prints it.
    assert_eq!(lines.len(), 2, "{skipped:?}");
    assert!(
        lines.iter().all(|line| line.contains("and 30 more")),
        "{skipped:?}"
    );
    assert_eq!(skipped.ok(), "a");
}
