use std::fs;

use serde_json::{Value, json};

use super::{
    as_kubectl_reads, assert_fails_saying, kubectl_on, nsmux, printed_command, read,
    serve_as_sidecar,
};
use crate::support::*;

const INJECT: &str = "inject --image nsmux:test --namespaces a,b";
const CRD: &str = "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget}}
";

fn vendor() -> String {
    read("deploy/plain/cluster-wide.yaml")
}

#[tokio::test]
async fn a_user_with_only_roles_applies_the_output_and_the_account_sees_the_set() {
    let cluster = Cluster::shared().await;
    let [home, a, b, outside] = cluster.namespaces(["home", "a", "b", "c"]).await;
    let user = cluster.account().await;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    user.grant_rules(&[&home, &a, &b], everything).await;
    let vendor = vendor().replace("operators", &home);
    let refused = kubectl_on(&user.kubeconfig(), "apply --dry-run=server", &vendor).await;
    assert!(
        refused.stderr.contains("at the cluster scope"),
        "{refused:?}"
    );

    let injected = nsmux(
        &format!("inject --image nsmux:test --namespaces {a},{b}"),
        vendor,
    )
    .await;
    assert_eq!(injected.stderr, "");
    kubectl_on(&user.kubeconfig(), "apply", &injected.ok())
        .await
        .ok();

    for namespace in [&home, &a, &b, &outside] {
        cluster
            .admin()
            .create(CONFIGMAPS, namespace, named("x"))
            .await;
    }
    let operator = Account::existing(&cluster, &home, "operator").await;
    let allowed = async |path: String| operator.client().get(&path).await.status != 403;
    until("the Roles to take effect", async || {
        allowed(LEASES.object(&home, "lock")).await
            && allowed(CONFIGMAPS.within(&home)).await
            && allowed(CONFIGMAPS.within(&a)).await
            && allowed(CONFIGMAPS.within(&b)).await
    })
    .await;
    assert!(!allowed(CONFIGMAPS.within(&outside)).await);
    let proxy = Nsmux::serve(&operator, &[&a, &b]).await;
    let list = proxy.client().list(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&list), [format!("{a}/x"), format!("{b}/x")]);
}

#[tokio::test]
async fn a_second_run_changes_neither_the_output_nor_the_administrators_file() {
    let file = scratch().join("admin.yaml");
    let inject = format!("{INJECT} --admin-output {}", file.display());
    let once = nsmux(&inject, vendor() + CRD).await;
    let report = once.stderr.strip_prefix("nsmux: ").unwrap().lines();
    let head: String = report
        .map(|line| format!("# {line}").trim_end().to_owned() + "\n")
        .collect();
    let (once, for_admin) = (once.ok(), fs::read_to_string(&file).unwrap());
    assert!(!once.contains("CustomResourceDefinition") && !once.contains("Role"));
    assert!(for_admin.starts_with(&head) && for_admin.contains("kind: CustomResourceDefinition"));

    assert_eq!(nsmux(&inject, &once).await.ok(), once);
    assert_eq!(fs::read_to_string(&file).unwrap(), for_admin);
}

#[tokio::test]
async fn strict_fails_while_a_right_is_withheld_and_the_reports_command_mends_that() {
    let reviews = vendor()
        .replace("[coordination.k8s.io]", "[authentication.k8s.io]")
        .replace("[leases]", "[tokenreviews]")
        .replace("[get, create, update]", "[create]");
    let output = nsmux(&format!("{INJECT} --strict"), &reviews).await;
    assert_fails_saying(
        &output,
        "it cannot use tokenreviews without an administrator's part",
    );

    let (report, _) = output.stderr.split_once("nsmux: --strict").unwrap();
    let file = scratch().join("admin.yaml");
    let command = printed_command(report, "Some of this needs an administrator")
        .replace("admin.yaml", file.to_str().unwrap())
        .replace("\\\n", "");
    let command = command.strip_prefix("nsmux ").unwrap();
    nsmux(command, &reviews).await.ok();
    assert!(
        fs::read_to_string(&file)
            .unwrap()
            .contains("- tokenreviews")
    );

    fs::remove_file(&file).unwrap();
    let everything = vendor()
        .replace("[configmaps, pods]", "['*']")
        .replace(r#"[""]"#, "['*']");
    assert_fails_saying(&nsmux(command, everything).await, "--strict");
    assert!(!file.exists());
}

#[tokio::test]
async fn the_sidecar_logs_what_is_withheld_and_serves_its_stand_ins() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[PODS]).await;
    let nodes = vendor().replace("[configmaps, pods]", "[nodes, nodes/proxy, namespaces]");
    let inject = format!("inject --image nsmux:test -n {a}");
    let sidecar = serve_as_sidecar(&cluster, &nsmux(&inject, nodes).await.ok(), &account).await;
    sidecar
        .logged("read nodes/proxy in the whole cluster (--grant read:nodes/proxy)")
        .await;
    assert_eq!(keys(&sidecar.client().list(&NODES.all()).await), [""; 0]);
    assert_eq!(
        items(&sidecar.client().list(&NAMESPACES.all()).await)[0]["metadata"]["name"],
        a
    );
}

#[tokio::test]
async fn bad_input_gives_no_partial_output() {
    let file = scratch().join("admin.yaml");
    let inject = format!("{INJECT} --admin-output {}", file.display());
    let output = nsmux(&inject, format!("{CRD}---\nkind: [\n")).await;
    assert_fails_saying(&output, "stdin: document 2, line 7");
    assert!(!file.exists());
    assert_fails_saying(
        &nsmux(INJECT, "# nothing\n").await,
        "the input has no objects",
    );
    let missing = nsmux(&format!("{INJECT} absent.yaml"), "").await;
    assert_fails_saying(&missing, "cannot read absent.yaml");
}

#[tokio::test]
async fn the_administrators_file_never_replaces_an_input() {
    let folder = scratch();
    let file = folder.join("install.yaml");
    fs::write(&file, vendor() + CRD).unwrap();
    let inject = format!("{INJECT} {}", folder.display());
    assert!(nsmux(&inject, "").await.ok().contains("kind: RoleBinding"));

    let output = nsmux(&format!("{inject} --admin-output {}", file.display()), "").await;
    assert_fails_saying(&output, "would overwrite the input");
    assert_eq!(fs::read_to_string(&file).unwrap(), vendor() + CRD);
}

#[tokio::test]
async fn manifests_as_windows_saves_them_give_the_same_output() {
    let expected = nsmux(INJECT, vendor()).await.ok();
    let text = format!("\u{feff}{}", vendor().replace('\n', "\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(nsmux(INJECT, text).await.ok(), expected);
    assert_eq!(nsmux(INJECT, utf16).await.ok(), expected);
}

#[tokio::test]
async fn more_flags_for_the_sidecar_are_checked_before_they_reach_a_pod() {
    let with = async |flag: &str| nsmux(&format!("{INJECT} --serve-arg={flag}"), vendor()).await;
    assert!(with("--order=strict").await.ok().contains("--order=strict"));
    assert_fails_saying(&with("--order=sideways").await, "sideways");
    assert_fails_saying(
        &with("--namespaces=c").await,
        "inject sets --namespaces itself",
    );
}

#[tokio::test]
async fn rbac_takes_resources_as_kubectl_does_or_a_bare_cluster_role() {
    let cluster = Cluster::shared().await;
    let rbac = "rbac --namespaces a --service-account ops:robot";
    let resources = "--resources deploy,pods/log,widgets.example.com --verbs get";
    let yaml = nsmux(&format!("{rbac} {resources}"), "").await.ok();
    let [role, binding] = &as_kubectl_reads(&cluster, &yaml).await[..] else {
        panic!("{yaml}");
    };
    let rule =
        |group, resource| json!({"apiGroups": [group], "resources": [resource], "verbs": ["get"]});
    let rules = [
        rule("apps", "deployments"),
        rule("", "pods/log"),
        rule("example.com", "widgets"),
    ];
    assert_eq!(role["rules"], json!(rules));
    let robot = json!([{"kind": "ServiceAccount", "name": "robot", "namespace": "ops"}]);
    assert_eq!(binding["subjects"], robot);

    let mut bare = role.clone();
    (bare["kind"], bare["metadata"]) = (
        "ClusterRole".into(),
        json!({"name": role["metadata"]["name"]}),
    );
    assert_eq!(nsmux(rbac, bare.to_string()).await.ok(), yaml);

    // Other rights get another name, so that they do not replace these.
    let others = nsmux(&format!("{rbac} --resources pods"), "").await.ok();
    assert!(!others.contains(role["metadata"]["name"].as_str().unwrap()));

    let slip = nsmux(&format!("{rbac} --resources deploymnets.apps"), "").await;
    assert_fails_saying(&slip, "did you mean deployments.apps?");
    let slip = nsmux(&format!("{rbac} --resources pods --verbs lsit"), "").await;
    assert_fails_saying(&slip, "lsit");
}

#[tokio::test]
async fn the_table_of_built_in_kinds_agrees_with_discovery() {
    let cluster = Cluster::shared().await;
    let table = read("src/manifests/kinds.txt");
    let mut roots = vec![("/api/v1".to_owned(), String::new())];
    for group in cluster.admin().list("/apis").await["groups"]
        .as_array()
        .unwrap()
    {
        let name = group["name"].as_str().unwrap();
        let version = group["preferredVersion"]["groupVersion"].as_str().unwrap();
        // The other groups are those of other tests.
        if !name.contains('.') || (name.ends_with(".k8s.io") && !name.starts_with("metrics.")) {
            roots.push((format!("/apis/{version}"), format!(".{name}")));
        }
    }
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for (root, group) in roots {
        let list = cluster.admin().list(&root).await;
        let resources = list["resources"].as_array().unwrap().iter();
        for resource in resources.filter(|one| !text(&one["name"]).contains('/')) {
            let scope = if resource["namespaced"] == true {
                "namespaced"
            } else {
                "cluster"
            };
            let mut words = vec![
                text(&resource["name"]) + &group,
                text(&resource["kind"]),
                scope.into(),
            ];
            words.extend(
                resource["shortNames"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(text),
            );
            let line = words.join(" ");
            assert!(
                table.lines().any(|known| known == line),
                "kinds.txt lacks: {line}"
            );
        }
    }
}
