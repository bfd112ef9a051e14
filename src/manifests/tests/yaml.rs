use proptest::prelude::*;
use serde_json::json;

use super::{RUN, assert_says, outline};
use crate::manifests::Reader;

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, namespace: a}\n";

#[test]
fn a_document_that_needs_no_change_is_copied_with_its_comments() {
    let input = format!("---\n# Source: chart\n{CONFIG_MAP}data:\n    mode: '0755'  # text\n");
    assert_eq!(RUN.on(&input).yaml, input);
}

#[test]
fn the_administrators_documents_are_printed_afresh() {
    let input = format!(
        "# Source: chart\n{}  # a remark\n",
        super::inputs::widgets()
    );
    let outcome = RUN.on(&input);
    assert!(!outcome.yaml.contains('#'), "{}", outcome.yaml);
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
        (
            "a: 1 # none\u{2028}b: 2",
            "line 5: the invisible character U+2028 ends a line for kubectl",
        ),
        (
            "a: 1\n# none\u{85}b: 2",
            "line 6: the invisible character U+0085",
        ),
        ("a: '\u{2029}'", "line 5: the invisible character U+2029"),
        (
            "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, items: [{apiVersion: v1, kind: Secret}]}",
            "it has the key items, so kubectl would apply those in its place",
        ),
        (
            "{apiVersion: v1, kind: Secret, items: null}",
            "it has the key items",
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

#[test]
fn what_helm_prints_before_a_chart_is_skipped_with_a_note() {
    let chart =
        format!("Pulled: example.com/charts/op:1.2.3\nDigest: sha256:0af3\n---\n{CONFIG_MAP}");
    let mut reader = Reader::default();
    let documents = reader.read("in.yaml", &chart.repeat(2)).unwrap();
    let written = super::objects(&crate::manifests::write(&documents).unwrap());
    let expected = crate::yaml::tests::parse(CONFIG_MAP).unwrap();
    assert_eq!(written, [expected.clone(), expected]);
    assert_eq!(reader.notes.len(), 1);
    assert_says(&reader.notes[0], "in.yaml: skipped the Pulled: and Digest:");
    assert_says(
        &RUN.error(&format!("{chart}---\n- a")),
        "document 2, line 8",
    );
}

#[test]
fn the_files_of_one_input_share_the_limit_on_its_size() {
    let (text, aliases) = ("x".repeat(1 << 16), "*a, ".repeat(600));
    let file = format!("{CONFIG_MAP}a: &a {text}\nb: [{aliases}]");
    let mut reader = Reader::default();
    assert_eq!(reader.read("1.yaml", &file).unwrap().len(), 1);
    let error = reader.read("2.yaml", &file).unwrap_err().to_string();
    assert_says(&error, "2.yaml: document 1, line 5: the input is too large");
}

proptest! {
    #[test]
    fn no_text_makes_the_reader_panic(text in r#"([-a1:,&*!|>'"?\[\]{} \n#é]|<<|---|\.\.\.){0,40}"#) {
        if let Err(error) = crate::manifests::read("in.yaml", &text) {
            prop_assert!(error.to_string().starts_with("in.yaml: document "));
        }
    }
}
