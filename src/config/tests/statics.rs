use serde_json::{Value, json};

use super::*;
use crate::config::{ClusterKinds, WhenForbidden};

const CLASSES: &str = "ingressclasses.networking.k8s.io";

fn load(contents: impl AsRef<[u8]>) -> Result<Settings, String> {
    Folder::new()
        .write("s.yaml", contents)
        .load(&["--namespaces=a", "--static=$/s.yaml"])
}

fn served(settings: &Settings, resource: &Resource) -> Option<Vec<Value>> {
    match ClusterKinds::new(settings, &catalog())
        .get(resource)?
        .when_forbidden
    {
        WhenForbidden::Static(objects) => Some(objects.to_vec()),
        other => panic!("{other:?}"),
    }
}

fn class(name: &str) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": name}})
}

#[test]
fn documents_lists_and_arrays_give_the_same_sorted_objects() {
    let (a, b) = (class("a"), class("b"));
    let forms = [
        format!("---\n{b}\n---\n# nothing\n---\n{a}\n"),
        json!({"apiVersion": "v1", "kind": "List", "items": [b, a]}).to_string(),
        format!("{:#}", json!([b, a])),
        json!([b, a]).to_string().replace(":\"", ":\" "),
    ];
    for bytes in forms.iter().flat_map(|text| savings(text)) {
        let settings = load(bytes).unwrap();
        assert_eq!(
            served(&settings, &resource(CLASSES)),
            Some(vec![a.clone(), b.clone()])
        );
        assert_eq!(served(&settings, &resource("nodes")), None);
    }
}

#[test]
fn names_and_labels_stay_strings_and_other_scalars_are_typed() {
    let text = "\
apiVersion: v1
kind: Node
metadata: {name: 007, labels: {default: true, version: 1.10}, creationTimestamp: null}
spec: {a: yes, b: 'no', c: -12, d: 0755, e: '0755', f: 1.5, g: 10Gi, h: 1.2.3.4, i: !!str 5, j: 0, k: -inf}
";
    let expected = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": "007", "labels": {"default": "true", "version": "1.10"}, "creationTimestamp": null},
        "spec": {"a": true, "b": "no", "c": -12, "d": 493, "e": "0755", "f": 1.5, "g": "10Gi", "h": "1.2.3.4", "i": "5", "j": 0, "k": "-inf"},
    });
    assert_eq!(
        served(&load(text).unwrap(), &resource("nodes")),
        Some(vec![expected])
    );
}

#[test]
fn objects_are_not_served_as_another_version() {
    let settings = load(class("a").to_string()).unwrap();
    assert_eq!(
        served(
            &settings,
            &Resource {
                version: "v2".into(),
                ..resource(CLASSES)
            }
        ),
        None
    );
}

#[test]
fn a_bad_object_is_refused_with_its_line() {
    let a = class("a");
    for (text, expected) in [
        (
            "kind: Node\nspec:\n\u{a0}\u{a0}a: b".into(),
            "s.yaml:3: this line is indented with no-break spaces",
        ),
        (
            "apiVersion:\u{a0}v1\nkind: Node".into(),
            "s.yaml:1: this is not valid YAML or JSON: replace the no-break space",
        ),
        (String::new(), "s.yaml: the file holds no objects"),
        (
            format!("{a}\n---\n{a}"),
            "s.yaml:3: IngressClass \"a\" is given twice, first at s.yaml:1",
        ),
        (
            format!("{a}\n---\nkind: Node\n"),
            "s.yaml:3: the object has no metadata.name",
        ),
        (
            format!("{a}\n---\nhello\n"),
            "s.yaml:3: expected a Kubernetes object",
        ),
        (
            "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  namespace: b".into(),
            "s.yaml:5: only cluster-scoped",
        ),
        (
            "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n  labels: [x]".into(),
            "s.yaml:5: labels must be a mapping",
        ),
    ] {
        assert_refused(load(text), expected);
    }
    assert_refused(
        load(b"{apiVersion: v1, kind: Node, metadata: {name: a}, spec: caf\xe9}"),
        "save the file as UTF-8",
    );
}
