use std::collections::BTreeMap;

use super::*;
use crate::config::Selection;

fn fallback(watch_namespace: Option<&str>) -> Fallback {
    Fallback {
        watch_namespace: watch_namespace.map(Into::into),
        remembered: Vec::new(),
        own_namespace: Some("own".into()),
    }
}

fn from_file(contents: impl AsRef<[u8]>) -> Result<Settings, String> {
    Folder::new()
        .write("ns", contents)
        .load(&["--namespaces-file=$/ns"])
}

#[test]
fn spaces_empty_entries_and_repeats_do_not_matter() {
    for list in [
        "a, b",
        "a,b,",
        "a,,a,b",
        " b ,a",
        "\"a\", 'b'",
        "a,\u{a0}b\u{200b}",
        "a\r\nb",
    ] {
        assert_eq!(members(flags(&["--namespaces", list])), "a,b", "{list:?}");
    }
    assert_eq!(members(flags(&["--namespaces=a", "--namespaces=b"])), "a,b");
}

#[test]
fn an_empty_list_never_means_all() {
    for list in ["", ",", " , ", "\"\""] {
        let settings = Folder::new().load_with(&["--namespaces", list], &fallback(Some("")));
        assert_refused(settings, "--namespaces: the list of namespaces is empty");
    }
    assert_refused(
        Folder::new().load_with(&[], &fallback(Some(","))),
        "WATCH_NAMESPACE: the list of namespaces is empty",
    );
    assert_refused(
        flags(&["--namespace-selector", " "]),
        "the selector is empty",
    );
    assert_refused(flags(&["--namespace-pattern", ","]), "the pattern is empty");
    for contents in ["", "\n", "# none yet\n", "\u{feff}"] {
        assert_refused(from_file(contents), "ns: the list of namespaces is empty");
    }
}

#[test]
fn an_invalid_name_is_refused_with_advice() {
    for (name, advice) in [
        ("Team-A", "did you mean team-a?"),
        ("namespace/a", "did you mean a?"),
        ("a b", "separate names with commas"),
        ("a;b", "separate names with commas"),
        ("team-*", "--namespace-pattern"),
        ("a_b", "lower-case letters, digits and dashes"),
        ("a-", "no dash at either end"),
        ("../a", "is not a namespace name"),
        (&"a".repeat(64), "up to 63"),
    ] {
        assert_refused(flags(&["--namespaces", name]), advice);
    }
}

#[test]
fn a_namespaces_file_reads_the_same_however_it_is_saved() {
    for bytes in savings("# tenants, for now\na, b # and c\n\n007,\nno\n") {
        assert_eq!(members(from_file(&bytes)), "007,a,b,no", "{bytes:?}");
    }
}

#[test]
fn every_bad_line_of_a_namespaces_file_is_reported() {
    assert_eq!(
        from_file("a\r\nB\r\n\r\nc, d e\r\n").unwrap_err(),
        "2 mistakes in the settings:\n  \
         ns:2: \"B\" is not a namespace name; did you mean b?\n  \
         ns:4: \"d e\" is not a namespace name; separate names with commas"
    );
}

#[test]
fn a_file_that_is_missing_or_not_text_is_refused() {
    assert_refused(
        flags(&["--namespaces-file=$/gone"]),
        "--namespaces-file: cannot read gone",
    );
    assert_refused(flags(&["--namespaces-file=$"]), "cannot read");
    assert_refused(from_file(b"a\nb\n\0\0\0\0"), "NUL bytes");
    assert_refused(from_file(b"\xff\xfea\0\n\0b"), "is not a namespace name");
}

#[test]
fn the_first_source_wins() {
    let folder = Folder::new();
    folder
        .write("sets.yaml", "sets: {x: {namespaces: [file]}}")
        .write("none.yaml", "confine: true");
    for (args, watched, origin, expected) in [
        (
            &["--config=$/sets.yaml", "--namespaces=flag"][..],
            Some("w"),
            "--namespaces",
            "flag",
        ),
        (&["--config=$/sets.yaml"], Some("w"), "sets.yaml:1", "file"),
        (
            &["--config=$/none.yaml"],
            Some("w, x"),
            "WATCH_NAMESPACE",
            "w,x",
        ),
        (
            &["--config=$/none.yaml"],
            None,
            "the pod's or context's own namespace",
            "own",
        ),
        (
            &["--all-namespaces=false"],
            None,
            "the pod's or context's own namespace",
            "own",
        ),
    ] {
        let settings = folder.load_with(args, &fallback(watched)).unwrap();
        assert_eq!(
            folder.relative(&settings.sets[&settings.default_set].origin),
            origin
        );
        assert_eq!(members(Ok(settings)), expected);
    }
    assert_refused(flags(&[]), "no namespaces are given");
}

#[test]
fn an_empty_watch_namespace_means_all_with_a_warning() {
    let settings = Folder::new().load_with(&[], &fallback(Some(""))).unwrap();
    assert!(settings.warnings[0].contains("WATCH_NAMESPACE is set but empty"));
    assert_eq!(members(Ok(settings)), "all namespaces");
}

#[test]
fn sources_of_one_rank_do_not_mix() {
    assert_refused(
        flags(&["--namespaces=a", "--all-namespaces"]),
        "--all-namespaces: the namespaces are already given by --namespaces",
    );
    assert_refused(
        flags(&["--namespaces=a", "--namespace-selector=x"]),
        "already given",
    );
}

#[test]
fn a_selector_a_pattern_and_exclusions_all_must_hold() {
    let args = [
        "--namespace-selector=tier=web",
        "--namespace-pattern=team-*,op?",
        "--exclude-namespaces=*-old",
    ];
    let Selection::Matching(matcher) = &flags(&args).unwrap().sets["default"].selection else {
        panic!("not a matcher");
    };
    let web = BTreeMap::from([("tier".to_owned(), "web".to_owned())]);
    let names = ["team-a", "ops", "team-old", "my-team-a", "opsx"];
    assert_eq!(
        names.map(|name| matcher.matches(name, &web)),
        [true, true, false, false, false]
    );
    assert!(!matcher.matches("team-a", &BTreeMap::new()));
    assert_refused(
        flags(&["--namespace-pattern=team-.*"]),
        "can match no namespace",
    );
    assert_refused(
        flags(&["--namespace-selector=a=b=c"]),
        "is not a label selector",
    );
}

#[test]
fn exclusions_apply_to_whichever_source_wins() {
    let exclude = "--exclude-namespaces=b";
    assert_eq!(members(flags(&["--namespaces=a,b", exclude])), "a");
    assert_eq!(
        members(flags(&["--all-namespaces", exclude])),
        "all namespaces except b"
    );
    assert_eq!(
        members(Folder::new().load_with(&[exclude], &fallback(Some("a,b")))),
        "a"
    );
    assert!(
        Folder::new()
            .load_with(&[exclude], &fallback(None))
            .unwrap()
            .warnings[0]
            .contains("add --all-namespaces")
    );
    assert_refused(
        flags(&["--namespaces=b", exclude]),
        "excluded by --exclude-namespaces",
    );
    assert_refused(
        flags(&["--all-namespaces", "--exclude-namespaces=kube-*"]),
        "use the namespace pattern '*'",
    );
}
