use super::*;

const TWO_SETS: &str = "\
defaultSet: tenants
sets:
  tenants:
    namespaces: [a, b]
    onForbidden: skip
    kinds:
      secrets: {namespaces: [a]}
      configmaps: {labelSelector: keep=yes, strip: [managedFields]}
  infra:
    namespaces:
      - ops
confine: true
";

const TWO_SETS_IN_JSON: &str = r#"{
	"defaultSet": "tenants", "confine":true,
	"sets": {"infra": {"namespaces": ["ops"]}, "tenants": {"namespaces": ["a", " b "], "onForbidden": "skip",
		"kinds": {"secrets": {"namespaces": "a"}, "configmaps": {"labelSelector": "keep\u003dyes", "strip": ["managedFields"]}}}}
}
"#;

fn selection(settings: &Settings, set: &str, kind: &str) -> String {
    settings.sets[set]
        .selection_for(&catalog(), &resource(kind))
        .to_string()
}

#[test]
fn a_config_reads_the_same_however_it_is_saved() {
    let pasted = TWO_SETS.replace(' ', "\u{a0}");
    for bytes in [TWO_SETS, TWO_SETS_IN_JSON]
        .into_iter()
        .flat_map(savings)
        .chain([pasted.into()])
    {
        let settings = config(&bytes).unwrap();
        let tenants = &settings.sets[&settings.default_set];
        assert!(
            settings.confine && tenants.skip_forbidden && !settings.sets["infra"].skip_forbidden
        );
        assert_eq!(selection(&settings, "tenants", "pods"), "a,b");
        assert_eq!(selection(&settings, "tenants", "secrets"), "a");
        assert_eq!(selection(&settings, "infra", "secrets"), "ops");
        assert_eq!(tenants.kinds[1].filter.label_selector, "keep=yes");
        assert!(tenants.kinds[1].strip_managed_fields && !tenants.kinds[0].strip_managed_fields);
    }
}

#[test]
fn a_config_that_is_not_plain_text_is_refused_with_the_cause() {
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let unmarked = utf16(TWO_SETS, unit);
        assert_refused(config(unmarked), "UTF-16 without a byte-order mark");
    }
    assert_refused(config(format!("{TWO_SETS}\x1a")), "Ctrl-Z");
}

#[test]
fn names_that_look_like_numbers_or_booleans_keep_their_spelling() {
    let text = "defaultSet: 010\nsets: {010: {namespaces: [007, 1e3, 0x1f, no, true, 2024-01-01, 'null']}}";
    assert_eq!(
        members(config(text)),
        "007,0x1f,1e3,2024-01-01,no,null,true"
    );
    assert_refused(
        config("sets: {x: {namespaces: [a, null]}}"),
        "expected text, found nothing",
    );
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line() {
    let text = "\
defaultset: x
sets:
  x:
    namespace: [a]
    onForbidden: skp
  y:
    namespaces:
      - b
      - C
    kinds:
      pods/log: {strip: [status]}
      secrets:
        labelSelector: {matchLabels: {a: b}}
        fieldSelector: type = x
    kinds: {}
  default: {namespacesFile: gone.txt}
namespaces: [a]
clusterKinds:
  nodes: {whenForbidden: skip}
confine: maybe
colour: blue
";
    let expected = [
        "14 mistakes in the settings:",
        "c.yaml:1: unknown key \"defaultset\"; did you mean defaultSet?",
        "c.yaml:4: unknown key \"namespace\"; did you mean namespaces?",
        "c.yaml:5: onForbidden cannot be \"skp\"; did you mean skip?",
        "c.yaml:9: \"C\" is not a namespace name; did you mean c?",
        "c.yaml:11: \"pods/log\" is not a kind",
        "c.yaml:11: \"status\" cannot be stripped",
        "c.yaml:13: expected a selector as for kubectl",
        "c.yaml:14: \"type = x\" has spaces",
        "c.yaml:15: \"kinds\" is given twice, first at c.yaml:10",
        "c.yaml:16: cannot read gone.txt",
        "c.yaml:17: unknown key \"namespaces\"; it belongs under sets.NAME",
        "c.yaml:19: whenForbidden cannot be \"skip\"; expected one of: fail, empty",
        "c.yaml:20: expected true or false",
        "c.yaml:21: unknown key \"colour\"; expected one of: defaultSet, sets,",
    ];
    let message = config(text).unwrap_err();
    assert_eq!(message.lines().count(), expected.len(), "{message}");
    for (line, start) in message.lines().zip(expected) {
        assert!(
            line.trim().starts_with(start),
            "expected {start:?} in {message}"
        );
    }
}

#[test]
fn a_file_that_is_empty_cut_short_or_malformed_is_refused() {
    for (text, expected) in [
        ("", "c.yaml: the config file is empty"),
        ("# soon\n---\n", "the config file is empty"),
        ("sets:\n", "c.yaml:1: expected a mapping"),
        (
            "sets:\n  x:\n\n\nconfine: true\n",
            "c.yaml:2: expected a mapping",
        ),
        (
            "sets:\n  x:\n    namespaces:\n",
            "c.yaml:3: the list of namespaces is empty",
        ),
        (
            "sets:\n  x:\n    namespaces: [a, b",
            "c.yaml:3: this is not valid YAML or JSON",
        ),
        (
            "sets:\n\tx: {namespaces: [a]}\n",
            "c.yaml:2: this is not valid YAML or JSON",
        ),
        (
            "confine: true\n---\nconfine: false\n",
            "c.yaml:3: the config file must be one YAML document",
        ),
        (
            "{\"confine\": true,\n\"confine\": false}",
            "c.yaml:2: \"confine\" is given twice",
        ),
        (
            "{\"confine\": true,\n\"confine \": false}",
            "is given twice",
        ),
        (
            "{\n// ours\n\"confine\": true}",
            "c.yaml:2: a comment starts with #",
        ),
        (
            "{\"sets\": {},\n// ours\n\"confine\": true}",
            "a comment starts with #",
        ),
        (
            "colour: blue\nsets: {default: {namespaces: a}, x: {}}",
            "c.yaml:2: set x has no namespaces",
        ),
        ("a,b\n", "c.yaml:1: expected a mapping"),
        ("sets: {a/b: {namespaces: a}}", "cannot name a set"),
        ("sets: &x {a: *x}", "c.yaml:1:"),
    ] {
        assert_refused(config(text), expected);
    }
}

#[test]
fn a_document_that_would_exhaust_memory_or_the_stack_is_refused() {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(10));
    let aliases = format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>());
    assert_refused(config(aliases), "the input is too large");
    let (commas, aliases) = (",".repeat(20_000), "*a, ".repeat(100));
    let lists = format!("sets: {{x: {{namespaces: [&a 'a{commas}', {aliases}]}}}}");
    assert_refused(config(lists), "more than 1000000 entries");
    assert_refused(config("- ".repeat(100_000)), "c.yaml:1:");
}

#[test]
fn anchors_and_merge_keys_share_settings_between_sets() {
    let text = "sets:\n  default: &base {namespaces: [a], onForbidden: skip}\n  other: {namespaces: [b], <<: *base}";
    let settings = config(text).unwrap();
    assert_eq!(selection(&settings, "other", "pods"), "b");
    assert!(settings.sets["other"].skip_forbidden);
}

#[test]
fn the_default_set_is_the_named_one_the_only_one_or_default() {
    assert_eq!(members(config("sets: {x: {namespaces: a}}")), "a");
    assert_eq!(
        members(config(
            "sets: {x: {namespaces: a}, default: {namespaces: b}}"
        )),
        "b"
    );
    let unnamed = "sets: {tenants: {namespaces: a}, infra: {namespaces: b}}";
    assert_refused(config(unnamed), "say with defaultSet");
    assert_refused(
        config(format!("{unnamed}\ndefaultSet: tenant")),
        "c.yaml:2: there is no set \"tenant\"; did you mean tenants?",
    );
    assert_refused(
        config("sets: {default: {namespaces: a}, x: {}}"),
        "set x has no namespaces",
    );

    let settings = Folder::new()
        .write("c.yaml", unnamed)
        .load(&["--config=$/c.yaml", "--namespaces=c"])
        .unwrap();
    assert_eq!(
        settings.sets.keys().collect::<Vec<_>>(),
        ["default", "infra", "tenants"]
    );
    assert_eq!(members(Ok(settings)), "c");
}

#[test]
fn flags_replace_only_what_they_name() {
    let args = [
        "--config=$/c.yaml",
        "--namespaces=c",
        "--on-forbidden=fail",
        "--confine=false",
    ];
    let settings = Folder::new().write("c.yaml", TWO_SETS).load(&args).unwrap();
    assert_eq!(selection(&settings, "tenants", "pods"), "c");
    assert_eq!(selection(&settings, "tenants", "secrets"), "a");
    assert_eq!(selection(&settings, "infra", "pods"), "ops");
    assert!(!settings.confine && !settings.sets["tenants"].skip_forbidden);
    assert!(settings.warnings[0].starts_with("--namespaces replaces the namespaces at"));
}

#[test]
fn a_default_set_without_namespaces_keeps_its_rules_and_takes_watch_namespace() {
    let fallback = Fallback {
        watch_namespace: Some("a,b".into()),
        remembered: Vec::new(),
        own_namespace: None,
    };
    let folder = Folder::new();
    folder.write("c.yaml", "sets: {x: {kinds: {secrets: {exclude: b}}}}");
    let settings = folder.load_with(&["--config=$/c.yaml"], &fallback).unwrap();
    assert_eq!(selection(&settings, "x", "pods"), "a,b");
    assert_eq!(selection(&settings, "x", "secrets"), "a");
}

#[test]
fn a_kind_may_reach_outside_its_set_but_not_into_an_exclusion() {
    let settings =
        config("sets: {x: {namespaces: a, exclude: c, kinds: {pods: {namespaces: [b, c]}}}}")
            .unwrap();
    assert_eq!(selection(&settings, "x", "pods"), "b");
}

#[test]
fn paths_are_relative_to_the_config_file() {
    let folder = Folder::new();
    folder
        .write("etc/c.yaml", "sets: {x: {namespacesFile: ../ns}}")
        .write("ns", "a\nb\n");
    assert_eq!(members(folder.load(&["--config=$/etc/c.yaml"])), "a,b");
}
