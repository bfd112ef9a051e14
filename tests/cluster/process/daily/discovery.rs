//! Finding where one can work.

use std::sync::Arc;

use super::*;
use crate::support::hop::{Fault, Requests};

#[tokio::test]
async fn namespaces_shows_where_one_can_work_and_how_each_was_found() {
    let person = Person::new().await;
    let output = person.shell("nsmux namespaces").await;
    assert!(
        output.stderr.contains("this may be incomplete"),
        "{output:?}"
    );
    let rows: Vec<_> = output.stdout.lines().collect();
    assert!(
        rows[1].contains("context    read and write configmaps"),
        "{output:?}"
    );
    assert!(rows[2].contains("context    read configmaps"), "{output:?}");
    assert_eq!(rows.len(), 3);

    person.shell("nsmux use --context other $c").await.ok();
    let (found, is_complete) = person.found().await;
    assert_eq!(found, ["a [context]", "b [context]", "c [remembered]"]);
    assert!(!is_complete);

    person.account.grant_cluster(&[NAMESPACES], &["list"]).await;
    let (found, is_complete) = person.found().await;
    assert_eq!(
        found,
        [
            "a [namespaces,context]",
            "b [namespaces,context]",
            "c [namespaces,remembered]"
        ]
    );
    assert!(is_complete);

    person.account.grant_cluster(&[SECRETS], &["list"]).await;
    let (found, _) = person.found().await;
    assert!(
        found.contains(&"z [namespaces,context]".into()),
        "{found:?}"
    );
}

#[tokio::test]
async fn openshifts_projects_and_an_authorizer_that_lists_no_rules_are_taken_into_account() {
    let person = Person::new().await;
    let hop = Hop::start(&person.cluster).await;
    person.aim_at(hop.address());
    let at = |end: &'static str| Requests::all().that(end, move |seen| seen.path().ends_with(end));
    let c = person.namespaces[2].clone();
    let _projects = [
        Fault::RewriteTarget(Arc::new(|_| "/api".into())),
        Fault::RewriteReply(Arc::new(move |reply| {
            *reply = json!({"items": [{"metadata": {"name": c}}]})
        })),
    ]
    .map(|fault| hop.on(at("project.openshift.io/v1/projects"), fault));
    let (found, is_complete) = person.found().await;
    assert_eq!(found, ["a [context]", "b [context]", "c [projects]"]);
    assert!(is_complete);

    person
        .account
        .grant(&person.namespaces[1..2], &[PODS], READ)
        .await;
    let silent =
        |reply: &mut Value| reply["status"] = json!({"incomplete": true, "resourceRules": null});
    let _webhook = hop.on(
        at("selfsubjectrulesreviews"),
        Fault::RewriteReply(Arc::new(silent)),
    );
    assert_eq!(person.found().await, (vec!["b [context]".into()], false));
}

#[tokio::test]
async fn a_discovered_set_follows_grants_and_revocations() {
    let person = Person::new().await;
    let [_, b, _, z] = &person.namespaces;
    let nsmux = Nsmux::builder(person.home.join(".kube/config"));
    let nsmux = nsmux.args(["--discover-namespaces"]).start().await;
    let list = nsmux.client().list(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&list).len(), 2);
    let path = format!("{}?watch=1&resourceVersion={}", CONFIGMAPS.all(), rv(&list));
    let mut watch = nsmux.client().watch(&path).await;

    person.account.grant(&[z], &[CONFIGMAPS], READ).await;
    person.account.revoke(b).await;
    let mut changes = Vec::new();
    for _ in 0..2 {
        let event = watch.next_change().await;
        changes.push(format!(
            "{} {}",
            event.kind,
            event.object["metadata"]["name"].as_str().unwrap()
        ));
    }
    changes.sort();
    assert_eq!(changes, ["ADDED z", "DELETED b"]);
}

#[tokio::test]
async fn rules_groups_role_bindings_and_use_lead_to_more_namespaces() {
    let person = Person::new().await;
    let (account, [a, _, c, _]) = (&person.account, &person.namespaces);
    let [named, bound] =
        ["named", "bound"].map(|name| format!("{}{name}", a.strip_suffix('a').unwrap()));
    for namespace in [&named, &bound] {
        person.cluster.create_namespace(namespace, json!({})).await;
    }
    // A service account is in the group of its home.
    account
        .grant(&[&named, &bound, &account.namespace], &[CONFIGMAPS], READ)
        .await;
    let rule = json!([{"apiGroups": [""], "resources": ["namespaces"], "resourceNames": [named], "verbs": ["get"]}]);
    account.grant_rules(&[""], rule).await;
    account.grant(&[&named], &[ROLE_BINDINGS], READ).await;
    let binding = json!({
        "metadata": {"name": "deployer"},
        "roleRef": {"kind": "Role", "name": "deployer"},
        "subjects": [{"kind": "ServiceAccount", "namespace": bound, "name": "ci"}],
    });
    person
        .cluster
        .admin()
        .create(ROLE_BINDINGS, &named, binding)
        .await;
    person
        .shell(&format!("kubectl nsmux get configmaps -n {c}"))
        .await
        .ok();

    let (mut found, is_complete) = person.found().await;
    let home = format!("{} [group]", account.namespace);
    let mut expected = [
        "a [context]",
        "b [context]",
        "bound [rolebinding]",
        "c [used]",
        "named [rule]",
        &home,
    ];
    found.sort();
    expected.sort();
    assert_eq!(
        (found, is_complete),
        (expected.map(String::from).into(), false)
    );
}

#[tokio::test]
async fn no_namespace_leaves_without_a_clear_answer_about_it() {
    let person = Person::new().await;
    let hop = Hop::start(&person.cluster).await;
    person.aim_at(hop.address());
    person.shell("nsmux use --context other $c").await.ok();
    let nsmux = Nsmux::builder(person.home.join(".kube/config")).env("HOME", &person.home);
    let nsmux = nsmux.args(["--discover-namespaces"]).start().await;
    let list = nsmux.client().list(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&list).len(), 3);
    let path = format!("{}?watch=1&resourceVersion={}", CONFIGMAPS.all(), rv(&list));
    let mut watch = nsmux.client().watch(&path).await;

    // What the API server says while its only authorizer for this user, a webhook, is down.
    let at = |end: &'static str| Requests::all().that(end, move |seen| seen.path().ends_with(end));
    let (rules, reviews) = (
        at("selfsubjectrulesreviews"),
        at("selfsubjectaccessreviews"),
    );
    let answer = |status: Value| {
        Fault::RewriteReply(Arc::new(move |reply| reply["status"] = status.clone()))
    };
    let outage = [
        hop.on(
            reviews,
            answer(json!({"allowed": false, "evaluationError": "connection refused"})),
        ),
        hop.on(
            rules,
            answer(json!({"incomplete": true, "resourceRules": null})),
        ),
    ];
    // Each round begins with this list. A leave needs two rounds, and the third shows that they are over.
    let rounds = Requests::lists(NAMESPACES);
    hop.until_seen(&rounds, hop.count(&rounds) + 3).await;
    nsmux.logged("the set stays as it is").await;
    drop(outage);

    // Nothing leads to c any more, but that says nothing of the rights there.
    person
        .shell("nsmux use --context other --forget")
        .await
        .ok();
    hop.until_seen(&rounds, hop.count(&rounds) + 3).await;
    let c = &person.namespaces[2];
    person
        .cluster
        .admin()
        .create(CONFIGMAPS, c, named("later"))
        .await;
    assert_eq!(
        watch.next_change().await.summary(),
        format!("ADDED {c}/later")
    );
    assert_eq!(keys(&nsmux.client().list(&CONFIGMAPS.all()).await).len(), 4);
}

#[tokio::test]
async fn a_mistyped_namespace_is_pointed_out_where_that_can_be_known() {
    let person = Person::new().await;
    let [_, b, ..] = &person.namespaces;
    let remark = async |line: &str| person.shell(line).await.stderr;
    // It is as near to the contexts' namespaces, but has rights.
    assert_eq!(remark("nsmux use $c").await, "");
    let guess = format!("you have no rights in the namespace {b}b; did you mean {b}?");
    assert!(remark("nsmux use ${b}b").await.contains(&guess));
    person.shell("nsmux use --forget").await.ok();

    person.account.grant_cluster(&[NAMESPACES], &["list"]).await;
    let certain = format!("there is no namespace {b}b; did you mean {b}?");
    for line in [
        "nsmux check --namespaces ${b}b",
        "nsmux check --namespaces ${b}b --resources cm",
    ] {
        assert!(remark(line).await.contains(&certain), "{line}");
    }
    let nsmux = Nsmux::builder(person.account.kubeconfig());
    nsmux
        .namespaces(&[format!("{b}b")])
        .spawn()
        .logged(&certain)
        .await;
}

#[tokio::test]
async fn check_without_resources_shows_what_one_can_do_where() {
    let person = Person::new().await;
    let (heading, of_b) = ("NAMESPACE RESOURCE VERBS", "b configmaps get,list,watch");
    let of_a = "a configmaps create,delete,deletecollection,get,list,patch,update,watch";
    assert_eq!(person.lines("nsmux check").await, [heading, of_a, of_b]);
    let chosen = person.lines("nsmux check --namespaces $b,$z").await;
    assert_eq!(chosen, [heading, of_b, "z (nothing)"]);

    let rule = json!([{"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": ["web"], "verbs": ["get"]}]);
    person.account.grant_rules(&[""], rule).await;
    let everywhere = "(everywhere) deployments.apps/scale[web] get";
    assert_eq!(
        person.lines("kubectl nsmux check").await,
        [heading, everywhere, of_a, of_b]
    );
}
