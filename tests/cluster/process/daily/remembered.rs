//! `nsmux use`

use super::*;

#[tokio::test]
async fn a_remembered_set_ranks_last_and_without_one_only_lists_of_all_namespaces_fail() {
    let person = Person::new().await;
    let line = |before: &str, flags: &str| format!("{before} nsmux run {flags} -- kubectl {NAMES}");
    let get = async |flags: &str| {
        let output = person.shell(&line("", flags)).await;
        assert_eq!(output.stderr, "");
        output.ok()
    };
    let has_no_set = async |flags: &str| {
        let output = person
            .fails(
                &line("", flags),
                "`nsmux use a,b`, or give nsmux --namespaces",
            )
            .await;
        assert_eq!(output.stdout, "");
    };
    has_no_set("").await;
    person
        .shell("nsmux run -- kubectl get configmap a")
        .await
        .ok();
    assert_eq!(
        person.lines("nsmux use \"$b, $c,\"").await,
        ["The context test uses b,c."]
    );
    assert_eq!(get("").await, "b c");
    has_no_set("--context other").await;
    assert_eq!(get("--namespaces $a").await, "a");
    let operator = person.shell(&line("WATCH_NAMESPACE=$c", "")).await;
    assert!(
        operator.stderr.contains("replaces the set of `nsmux use`"),
        "{operator:?}"
    );
    assert_eq!(operator.ok(), "c");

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
    has_no_set("").await;
}

#[tokio::test]
async fn use_reaches_a_running_serve_that_was_given_no_other_set() {
    let person = Person::new().await;
    let serve = || Nsmux::builder(person.home.join(".kube/config")).env("HOME", &person.home);
    let [a, b, c, _] = &person.namespaces;
    let (open, fixed) = tokio::join!(serve().start(), serve().namespaces(&[c]).start());
    let client = open.client();
    let refused = client.get(&CONFIGMAPS.all()).await;
    assert_status(&refused, 403, "nsmux use");
    client.list(&CONFIGMAPS.within(a)).await;

    person.shell("nsmux use $a").await.ok();
    until("the set", async || client.answers(&CONFIGMAPS.all()).await).await;
    let mut watch = client.watch(&format!("{}?watch=1", CONFIGMAPS.all())).await;
    assert_eq!(watch.next_change().await.summary(), format!("ADDED {a}/a"));
    person.shell("nsmux use $a,$b").await.ok();
    assert_eq!(watch.next_change().await.summary(), format!("ADDED {b}/b"));
    assert_eq!(
        keys(&fixed.client().list(&CONFIGMAPS.all()).await),
        [format!("{c}/c")]
    );

    // Having no set is not having an empty one, so nothing is deleted.
    person.shell("nsmux use --forget").await.ok();
    assert_eq!(watch.next_change().await.error_code(), Some(410));
    assert_status(&client.get(&CONFIGMAPS.all()).await, 403, "nsmux use");
}

#[tokio::test]
async fn a_released_file_of_remembered_sets_opens_whole() {
    let person = Person::new().await;
    let ([_, b, c, _], server) = (&person.namespaces, person.cluster.url());
    let released = format!(
        "version: 1\ncontexts:\n- name: test\n  server: {server}\n  namespaces:\n  - {b}\n  - {c}\n"
    );
    fs::create_dir_all(person.home.join(".config/nsmux")).unwrap();
    fs::write(person.home.join(".config/nsmux/contexts.yaml"), released).unwrap();
    assert_eq!(
        person.lines(&format!("kubectl nsmux {NAMES}")).await,
        ["b c"]
    );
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
