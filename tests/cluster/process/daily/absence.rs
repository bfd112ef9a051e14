//! "Not in the set" never passes for "does not exist".

use super::*;

#[tokio::test]
async fn kubectl_wait_reports_no_deletion_of_what_nsmux_only_hides() {
    let person = Person::new().await;
    let (admin, class) = (person.cluster.admin(), unique("class"));
    let object = json!({"metadata": {"name": class}, "value": 1});
    admin
        .post("/apis/scheduling.k8s.io/v1/priorityclasses", &object)
        .await
        .ok();
    let get = json!([{"apiGroups": ["", "scheduling.k8s.io"], "resources": ["namespaces", "priorityclasses"], "verbs": ["get"]}]);
    person.account.grant_rules(&[""], get).await;

    let nsmux = "kubectl nsmux --namespaces $a --empty priorityclasses";
    for object in [
        "namespace/$b".into(),
        "namespace/$a".into(),
        format!("priorityclass/{class}"),
    ] {
        let line = format!("{nsmux} wait --for=delete --timeout=1s {object}");
        assert_eq!(
            person.fails(&line, "timed out").await.stdout,
            "",
            "{object}"
        );
    }
    // Nor does any other client get an empty list for a name.
    for path in [
        "/api/v1/namespaces?fieldSelector=metadata.name=$b".into(),
        format!("/apis/scheduling.k8s.io/v1/priorityclasses?fieldSelector=metadata.name={class}"),
        "/api/v1/configmaps?fieldSelector=metadata.namespace=$b".into(),
    ] {
        person
            .fails(&format!("{nsmux} get --raw \"{path}\""), "Forbidden")
            .await;
    }
    let inside = format!("{nsmux} get namespaces --field-selector=metadata.name=$a -o name");
    assert_eq!(person.lines(&inside).await, ["namespace/a"]);

    // With the right to list, the answer is the API server's.
    person.account.grant_cluster(&[NAMESPACES], READ).await;
    let line = format!("{nsmux} wait --for=delete --timeout=1s namespace/$b");
    person.fails(&line, "timed out").await;
}

#[tokio::test]
async fn a_command_that_writes_gets_no_list_of_virtual_namespaces() {
    let person = Person::new().await;
    person.account.grant_cluster(&[NAMESPACES], READ).await;
    for command in [
        "delete namespaces -l team=gone",
        "label namespaces --all seen=yes",
        "wait --for=delete namespaces -l team=gone",
    ] {
        let line = format!("kubectl nsmux --namespaces $a {command}");
        person
            .fails(&line, "this command would act on that list")
            .await;
    }
}

#[tokio::test]
async fn drain_and_describe_see_all_pods_of_a_node_or_none() {
    let person = Person::new().await;
    let (admin, node, [a, b, ..]) = (person.cluster.admin(), unique("node"), &person.namespaces);
    admin.create(NODES, "", named(&node)).await;
    for (namespace, name) in [(a, "inside"), (b, "outside")] {
        let mut pod = pod(name);
        pod["spec"]["nodeName"] = node.clone().into();
        admin.create(PODS, namespace, pod).await;
    }
    person.account.grant(&[a], &[PODS], ALL).await;
    person
        .account
        .grant_cluster(&[NODES], &["get", "patch"])
        .await;

    let drain = format!("drain {node} --force --dry-run=client");
    for line in [
        format!("kubectl nsmux --namespaces $a {drain}"),
        format!("KUBECTL_COMMAND_HEADERS=false nsmux run --namespaces $a -- kubectl {drain}"),
    ] {
        let output = person.fails(&line, "at the cluster scope").await;
        assert!(!output.stdout.contains("drained"), "{output:?}");
    }
    let through = async |line: &str| {
        person
            .shell(&format!("kubectl nsmux --namespaces $a {line}"))
            .await
            .ok()
    };
    let described = through(&format!("describe node {node}")).await;
    assert!(described.contains("not authorized"), "{described}");
    let on_node = format!("get pods -A --field-selector spec.nodeName={node} -o name");
    assert_eq!(through(&on_node).await, "pod/inside\n");

    person.account.grant_cluster(&[PODS], READ).await;
    let drained = through(&drain).await;
    assert!(
        drained.contains("/inside") && drained.contains("/outside"),
        "{drained}"
    );
    admin.delete(NODES, "", &node).await;
}
