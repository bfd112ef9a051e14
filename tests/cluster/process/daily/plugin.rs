//! `kubectl nsmux`, and what a person is told of forbidden namespaces.

use super::*;
use crate::support::hop::Requests;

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
    person.shell("kubectl nsmux use $a,$c").await.ok();
    assert_eq!(get("").await, "a c");
    assert_eq!(get("--namespaces $b").await, "b");
    let before = format!(
        "WATCH_NAMESPACE=$b kubectl nsmux {NAMES}; kubectl nsmux --namespaces $a,$b {NAMES}"
    );
    assert_eq!(person.lines(&before).await, ["a ca b"]);
    // Discovery is complete for those who may list namespaces.
    person.account.grant_cluster(&[NAMESPACES], &["list"]).await;
    assert_eq!(get("--context other").await, "a b c");
    let listed = person.lines("kubectl nsmux get namespaces -o name").await;
    assert_eq!(listed, ["namespace/a", "namespace/c"]);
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
async fn a_list_that_lacks_a_namespace_is_printed_and_fails_unless_skipping_is_asked_for() {
    let person = Person::new().await;
    let z = &person.namespaces[3];
    person.shell("nsmux use $a,$c,$z").await.ok();
    let lack =
        format!("the output is incomplete: it lacks configmaps in forbidden namespaces: {z}");
    for flags in ["", "--chunk-size=1"] {
        let output = person
            .fails(&format!("kubectl nsmux {NAMES} {flags}"), &lack)
            .await;
        assert_eq!(output.stdout, "a c");
    }
    let skipping = format!("kubectl nsmux --on-forbidden skip {NAMES}");
    assert_eq!(person.lines(&skipping).await, ["a c"]);

    // Other programs, and commands that write, get no part of it.
    let refusal = format!("nsmux cannot list configmaps in namespace \"{z}\"");
    for line in [
        format!("kubectl nsmux -- sh -c 'kubectl {NAMES}'"),
        format!("kubectl nsmux --on-forbidden=fail {NAMES}"),
        "kubectl nsmux delete configmaps -A --all".into(),
    ] {
        assert_eq!(person.fails(&line, &refusal).await.stdout, "", "{line}");
    }
    person.shell("kubectl get configmap a").await.ok();
}

#[tokio::test]
async fn a_whole_list_costs_no_probes() {
    let person = Person::new().await;
    let hop = Hop::start(&person.cluster).await;
    person.aim_at(hop.address());
    let line = format!("kubectl nsmux --namespaces $a,$b,$c {NAMES}");
    assert_eq!(person.lines(&line).await, ["a b c"]);
    let probes = Requests::reads(CONFIGMAPS).that("probe", |seen| {
        seen.is_watch()
            || seen
                .parameter("fieldSelector")
                .is_some_and(|it| it.contains("access-probe"))
    });
    assert_eq!(hop.count(&probes), 0);
}

#[tokio::test]
async fn without_a_cluster_it_asks_nothing_or_fails_at_the_first_refusal() {
    let person = Person::new().await;
    let hop = Hop::start(&person.cluster).await;
    person.aim_at(hop.address());
    for line in [
        "version --client",
        "get --help",
        "-n a config current-context",
    ] {
        person.shell(&format!("kubectl nsmux {line}")).await.ok();
    }
    assert_eq!(hop.connections().len(), 0);

    let closed = Port::reserve();
    person.aim_at(closed.address());
    for line in [
        "kubectl nsmux version",
        "kubectl nsmux get pods -A",
        "nsmux run --discover-namespaces -- true",
        "nsmux run --namespaces a --empty nodes -- true",
    ] {
        let output = person.fails(line, "refused").await;
        assert!(!output.stderr.contains("trying again"), "{output:?}");
    }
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
