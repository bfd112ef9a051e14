use proptest::prelude::*;
use serde_json::{Value, json};

use super::{RUN, assert_says, outline};
use crate::manifests::yaml::{parse, print};

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, namespace: a}\n";

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let yaml = r#"[0755, "0755", 0o17, 0x1F, 1_000, 089, 1e3, 1.5, no, "no", On, ~, 1.2.3, 1:30, 2001-01-01, !!str 5, .]"#;
    let meaning = json!([
        493,
        "0755",
        15,
        31,
        1000,
        89,
        1000,
        1.5,
        false,
        "no",
        true,
        null,
        "1.2.3",
        "1:30",
        "2001-01-01",
        "5",
        "."
    ]);
    assert_eq!(parse(yaml).unwrap(), meaning);
}

#[test]
fn aliases_and_merge_keys_are_expanded() {
    let yaml = "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {<<: [*a, *b], z: 3, '<<': 4}";
    assert_eq!(
        parse(yaml).unwrap()["c"],
        json!({"x": 1, "w": 2, "z": 3, "<<": 4})
    );
}

#[test]
fn nested_aliases_cannot_fill_memory() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let yaml = format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>());
    assert_says(&parse(&yaml).unwrap_err().message, "expand too far");
}

#[test]
fn a_document_that_needs_no_change_is_copied_with_its_comments() {
    let input = format!("---\n# Source: chart\n{CONFIG_MAP}data:\n    mode: '0755'  # text\n");
    assert_eq!(RUN.on(&input).yaml, input);
}

#[test]
fn an_edited_document_keeps_its_heading_and_the_order_of_its_keys() {
    let input = "# Source: chart\nkind: ConfigMap\napiVersion: v1\ndata: {b: 'no', a: '0755'}\nmetadata: {name: x}";
    let expected = "---\n# Source: chart\nkind: ConfigMap\napiVersion: v1\ndata:\n  b: \"no\"\n  a: \"0755\"\nmetadata:\n  name: x\n  namespace: ops\n";
    assert_eq!(RUN.on(input).yaml, expected);
}

#[test]
fn lists_and_runs_of_json_give_their_objects_in_order() {
    let named =
        |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [named("z"), named("m")]});
    let typed =
        json!({"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "t"}}]});
    for separator in ["", "\n", "\n---\n"] {
        let input = format!("{list:#}{separator}{typed}{separator}{}", named("b"));
        let expected = ["z", "m", "t", "b"].map(|name| format!("Secret ops/{name}"));
        assert_eq!(outline(&RUN.on(&input).objects), expected);
    }
}

#[test]
fn bad_input_is_reported_with_its_document_and_line() {
    let cases = [
        ("a: 1\nb: [1\nc: 2", "document 2, line 7"),
        ("a:\n\t- b", "document 2, line 6"),
        (
            "# note\nkind: Pod",
            "document 2, line 6: the object has no apiVersion",
        ),
        (
            "Error: chart not found\n",
            "document 2, line 5: the object has no apiVersion",
        ),
        ("apiVersion: v1\nkind: pod", "the kind is spelt Pod"),
        (
            "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding",
            "roleRef.name is missing",
        ),
        ("- a", "document 2, line 5: expected a Kubernetes object"),
        (
            "a: 1\nname: {{ .Values.name }}",
            "line 6: a key must be text; if this is a template",
        ),
        ("a: *missing", "document 2, line 5"),
        ("a: .inf", "line 5: Kubernetes has no number .inf"),
        (
            "apiVersion: v1\nkind: Pod\nmetadata: {namespace: 7}",
            "metadata.namespace must be text",
        ),
        (
            "apiVersion: v1\nkind: Pod\nspec: {containers: x}",
            "containers must be a list",
        ),
    ];
    for (second, expected) in cases {
        let error = RUN.error(&format!("{CONFIG_MAP}---\n{second}"));
        assert!(error.starts_with("in.yaml: document 2, line"), "{error}");
        assert_says(&error, expected);
    }
    let json = "{\"apiVersion\": \"v1\", \"kind\": \"Secret\"}\n{\n\"a\" 1}";
    assert_says(&RUN.error(json), "in.yaml: document 2, line 3");
}

proptest! {
    #[test]
    fn any_string_survives_being_written_and_read(
        text in r#"[-0-9a-fnoxyEN_+.:~#&*!|>'"%@<=,?\[\]{}\\ \t\r\n\u{85}\u{2028}\u{feff}é]{0,12}"#,
        repeats in prop_oneof![Just(1), Just(30)],
    ) {
        let value: Value = json!({text.clone(): [text.repeat(repeats)], "last": text});
        prop_assert_eq!(parse(&print(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in r#"([-a1:,&*!|>'"?\[\]{} \n#é]|<<|---|\.\.\.){0,40}"#) {
        if let Err(error) = crate::manifests::read("in.yaml", &text) {
            prop_assert!(error.to_string().starts_with("in.yaml: document "));
        }
    }
}
