//! `nsmux krm` on its own. `tests/clients` has kustomize run it.

use serde_json::{Value, json};

use super::{assert_fails_saying, nsmux, read};
use crate::support::*;

const LOCAL: &str = "/metadata/annotations/config.kubernetes.io~1local-config";
const FLAGS: &str = "--image IMAGE -n ops --namespaces a,b";
const GRANTS: &str = "conversion/widgets.widgets.example.com,apiservice/v1.api.widgets.example.com";

fn vendor() -> Vec<Value> {
    let text = read("tests/cluster/manifests/webhook-operator.yaml");
    serde_saphyr::from_multiple(&text.replace("NAME", "widgets").replace("HOME", "ops")).unwrap()
}

fn config_map(more: Value) -> Value {
    let mut data =
        json!({"image": "IMAGE", "namespace": "ops", "namespaces": "a,b", "grant": GRANTS});
    (data.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "nsmux"}, "data": data})
}

async fn krm(function_config: Value, items: &[Value]) -> (Output, Value) {
    let list = json!({
        "apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList",
        "functionConfig": function_config, "items": items,
        "results": [{"message": "from an earlier function"}],
    });
    let output = nsmux("krm", list.to_string()).await;
    let list: Value = serde_saphyr::from_str(&output.stdout).unwrap();
    assert_eq!(list["kind"], "ResourceList");
    assert_eq!(list["results"][0]["message"], "from an earlier function");
    (output, list)
}

async fn applied(function_config: Value) -> Vec<Value> {
    let (output, list) = krm(function_config, &vendor()).await;
    output.ok();
    let applied = items(&list)
        .iter()
        .filter(|item| item.pointer(LOCAL).is_none());
    applied.cloned().collect()
}

async fn inject(flags: &str) -> Output {
    let input: String = vendor().iter().map(Value::to_string).collect();
    nsmux(&format!("inject {FLAGS} --grant {GRANTS} {flags}"), input).await
}

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

#[tokio::test]
async fn the_keys_of_a_config_map_or_of_a_spec_act_as_the_flags_of_inject() {
    let flags =
        "--stand-ins --confine --port 9000 --serve-arg=--order=strict --serve-arg=--reads=cached";
    let expected = objects(&inject(flags).await.ok());
    let data = json!({
        "namespaces": "a\r\n b\n", "stand-ins": "True", "strict": "false", "confine": "yes", "port": "9000",
        "serve-arg": "--order=strict\n--reads=cached\n",
    });
    assert_eq!(applied(config_map(data)).await, expected);
    let spec = json!({
        "image": "IMAGE", "namespace": "ops", "namespaces": ["a", "b"], "stand-ins": true, "strict": false,
        "grant": GRANTS, "confine": true, "port": 9000, "serve-arg": ["--order=strict", "--reads=cached"],
    });
    let own_kind = json!({"apiVersion": "example.com/v1", "kind": "Nsmux", "spec": spec});
    assert_eq!(applied(own_kind).await, expected);
}

#[tokio::test]
async fn the_parts_are_what_admin_output_separates() {
    let file = scratch().join("admin.yaml");
    let for_tenant = inject(&format!("--admin-roles --admin-output {}", file.display()))
        .await
        .ok();
    let for_admin = std::fs::read_to_string(file).unwrap();
    let both = format!("{for_admin}{for_tenant}");
    for (part, expected) in [
        ("tenant", &for_tenant),
        ("admin", &for_admin),
        ("all", &both),
    ] {
        let printed = inject(&format!("--admin-roles --part {part}")).await.ok();
        assert_eq!(printed.starts_with("# operator in ops"), part != "tenant");
        assert_eq!(objects(&printed), objects(expected));
        let settings = config_map(json!({"admin-roles": "true", "part": part}));
        assert_eq!(applied(settings).await, objects(expected));
    }
    assert_fails_saying(
        &inject("--part admin --admin-output admin.yaml").await,
        "cannot be used with",
    );
}

#[tokio::test]
async fn the_results_are_the_report_and_warn_of_what_is_granted_or_withheld() {
    let (output, list) = krm(config_map(json!({})), &vendor()).await;
    let results = &list["results"].as_array().unwrap()[1..];
    let messages = Vec::from_iter(
        results
            .iter()
            .map(|result| result["message"].as_str().unwrap()),
    );
    assert_eq!(output.stderr, format!("nsmux: {}\n", messages.join("\n\n")));
    for (start, severity) in [
        ("operator in ops gives", "info"),
        ("Grants:", "warning"),
        ("Withheld", "warning"),
        ("Some of this needs", "info"),
    ] {
        let at = messages
            .iter()
            .position(|message| message.starts_with(start));
        assert_eq!(results[at.expect(start)]["severity"], severity);
    }
}

#[tokio::test]
async fn annotations_of_the_orchestrator_stay_on_their_own_objects_and_local_items_untouched() {
    const ID: &str = "internal.config.kubernetes.io/id";
    let mut input = vendor();
    for (id, item) in input.iter_mut().enumerate() {
        item["metadata"]["annotations"] = json!({ID: id.to_string(), "vendor": "kept"});
    }
    let local = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {
        "name": "template", "annotations": {"config.kubernetes.io/local-config": "true"},
    }});
    input.push(local.clone());
    let (output, list) = krm(config_map(json!({"part": "all"})), &input).await;
    output.ok();
    assert!(items(&list).contains(&local));
    for item in items(&list) {
        let annotations = &item["metadata"]["annotations"];
        match (item["kind"].as_str().unwrap(), annotations[ID].as_str()) {
            ("Role" | "RoleBinding", _) => assert_eq!(annotations, &json!({"vendor": "kept"})),
            (kind, Some(id)) => assert_eq!(input[id.parse::<usize>().unwrap()]["kind"], kind),
            (_, None) => assert!(annotations["vendor"].is_null(), "{item}"),
        }
    }
}

#[tokio::test]
async fn a_mistake_is_an_error_result_and_leaves_the_items_as_they_came() {
    let keys = [
        (
            json!({"namspaces": "a"}),
            r#"unknown key "namspaces"; did you mean namespaces?"#,
        ),
        (json!({"--strict": "true"}), "did you mean strict?"),
        (
            json!({"colour": "red", "help": "true"}),
            "nsmux inject --help\n  unknown key \"help\"",
        ),
        (
            json!({"admin-output": "admin.yaml"}),
            "build once with part: admin",
        ),
        (json!({"strict": "maybe"}), "strict takes true or false"),
        (json!({"strict": "true"}), "something is withheld"),
        (json!({"namespaces": " \n"}), "namespaces has no value"),
        (json!({"namespaces": null}), "namespaces has no value"),
        (json!({"namespaces": 7}), "put it in quotes"),
        (json!({"namespaces": ["a", false]}), "put it in quotes"),
        (json!({"namespaces": "Team-A"}), "did you mean team-a?"),
        (json!({"image": ["one", "two"]}), "image takes one value"),
        (json!({"part": "both"}), "tenant, admin, all"),
        (json!({"admin-roles": "true"}), "--part"),
        (json!({"config": "absent.yaml"}), "cannot read absent.yaml"),
    ];
    let whole = [
        (Value::Null, "it needs settings under data"),
        (
            json!({"kind": "ConfigMap", "data": {"namespaces": "a"}}),
            "--image",
        ),
        (
            json!({"kind": "ConfigMap", "spec": {}}),
            "the settings go under data",
        ),
        (
            json!({"kind": "Nsmux", "namespaces": "a"}),
            "the settings go under spec",
        ),
    ];
    let keys = keys.map(|(data, expected)| (config_map(data), expected));
    for (function_config, expected) in keys.into_iter().chain(whole) {
        let (output, list) = krm(function_config, &vendor()).await;
        assert_eq!(output.status.code(), Some(1), "{expected}");
        assert!(output.stderr.contains(expected), "{}", output.stderr);
        let result = list["results"].as_array().unwrap().last().unwrap();
        assert_eq!(result["severity"], "error");
        assert!(result["message"].as_str().unwrap().contains(expected));
        assert_eq!(items(&list), vendor());
    }
}

#[tokio::test]
async fn input_that_is_no_resource_list_is_refused() {
    let list =
        "{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: [{apiVersion: v1}]}";
    for (input, expected) in [
        ("", "expected one ResourceList"),
        (
            &read("deploy/plain/cluster-wide.yaml"),
            "for plain manifests, use nsmux inject",
        ),
        (list, "item 1: the object has no kind"),
    ] {
        let output = nsmux("krm", input).await;
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
}
