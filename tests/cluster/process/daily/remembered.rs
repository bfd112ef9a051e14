//! `nsmux use`

use super::*;

#[tokio::test]
async fn a_remembered_set_ranks_just_above_the_contexts_namespace() {
    let person = Person::new().await;
    let get = async |before: &str, flags: &str| {
        let output = person
            .shell(&format!("{before} nsmux run {flags} -- kubectl {NAMES}"))
            .await;
        let warnings = output.stderr.matches("no namespaces were given").count();
        assert_eq!(output.stderr.lines().count(), warnings, "{output:?}");
        (output.ok(), warnings)
    };
    assert_eq!(get("", "").await, ("a".into(), 1));
    assert_eq!(
        person.lines("nsmux use \"$b, $c,\"").await,
        ["The context test uses b,c."]
    );
    assert_eq!(get("", "").await, ("b c".into(), 0));
    assert_eq!(get("", "--context other").await, ("b".into(), 1));
    assert_eq!(get("", "--namespaces $a").await, ("a".into(), 0));
    assert_eq!(get("WATCH_NAMESPACE=$c", "").await, ("c".into(), 0));

    // The same name on another server is another context, and needs no network.
    let closed = Port::reserve();
    person.aim_at(closed.address());
    assert_eq!(
        person.lines("nsmux use").await,
        ["No set is remembered for the context test."]
    );
    assert_eq!(
        person.lines("nsmux use $z").await,
        ["The context test uses z."]
    );
    person.aim_at(person.cluster.address());
    assert_eq!(
        person.lines("nsmux use").await,
        ["The context test uses b,c."]
    );
    person.shell("nsmux use --forget").await.ok();
    assert_eq!(get("", "").await, ("a".into(), 1));
}

#[tokio::test]
async fn use_loses_nothing_to_bad_names_a_newer_file_or_another_use() {
    let person = Person::new().await;
    let all = "for context in test other closed; do nsmux use --context $context $a & done; wait";
    person.shell(all).await.ok();
    let path = person.home.join(".config/nsmux/contexts.yaml");
    let saved = yaml(&path);
    assert_eq!(
        (
            &saved["version"],
            saved["contexts"].as_array().unwrap().len()
        ),
        (&json!(1), 3)
    );

    for (line, words) in [
        ("nsmux use Team-A", "did you mean team-a?"),
        ("nsmux use ,", "is empty"),
    ] {
        let output = person.shell(line).await;
        assert!(
            !output.status.success() && output.stderr.contains(words),
            "{output:?}"
        );
    }
    assert_eq!(yaml(&path), saved);

    fs::write(&path, "version: 2\n").unwrap();
    for line in ["nsmux use $b", "nsmux run -- true"] {
        let output = person.shell(line).await;
        assert!(
            !output.status.success() && output.stderr.contains("its version is 2"),
            "{output:?}"
        );
    }
    person.shell("nsmux run --namespaces $a -- true").await.ok();
    assert_eq!(fs::read_to_string(&path).unwrap(), "version: 2\n");
}
