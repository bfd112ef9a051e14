//! `clusterKinds.KIND.names`: real cluster-scoped objects, merged from one watch for each name.

use serde_json::json;

use super::{reviews::review, *};
use crate::support::hop::{Fault, Hop, Requests};

const KIND: Kind = CLUSTER_ROLES;

async fn allow(account: &Account, names: &[&String], verbs: &[&str]) {
    let rule = json!({"apiGroups": [KIND.group], "resources": [KIND.plural], "resourceNames": names, "verbs": verbs});
    account.grant_rules(&[""], json!([rule])).await;
}

fn config(names: &[&String]) -> String {
    json!({"clusterKinds": {"clusterroles": {"names": names}}}).to_string()
}

fn label(value: &str) -> Value {
    json!({"metadata": {"labels": {"colour": value}}})
}

#[tokio::test]
async fn lists_and_watches_show_the_named_objects_as_they_are() {
    let cluster = Cluster::shared().await;
    let (admin, account) = (cluster.admin(), cluster.account().await);
    let [x, y, later, other] =
        ["a:x", "b:y", "c:later", "d:other"].map(|stem| stem.to_owned() + &unique("role"));
    allow(&account, &[&x, &y, &later], ALL).await;
    for name in [&x, &y, &other] {
        admin.create(KIND, "", named(name)).await;
    }
    let config = new_file("config.json", &config(&[&y, &later]));
    let args = [
        "--config",
        config.to_str().unwrap(),
        &format!("--names=ClusterRole/{x}"),
    ];
    let nsmux = serve(&account, &[&account.namespace], &args).await;
    let client = nsmux.client();

    let list = client.list(&KIND.all()).await;
    assert_eq!(names(&list), [&x, &y]);
    let one = format!("{}?fieldSelector=metadata.name={x}", KIND.all());
    assert_eq!(items(&list)[0], items(&admin.list(&one).await)[0]);
    assert_eq!(names(&client.list(&one).await), [&x]);
    assert_eq!(client.get(&one.replace(&x, &other)).await.status, 403);
    assert_eq!(
        names(&client.list(&one.replace("name=", "name!=")).await),
        [&y]
    );
    let page = client.list(&format!("{}?limit=1", KIND.all())).await;
    let next = format!(
        "{}?limit=1&continue={}",
        KIND.all(),
        page["metadata"]["continue"].as_str().unwrap()
    );
    assert_eq!(names(&client.list(&next).await), [&y]);
    let protobuf = client.accept(PROTOBUF).get(&KIND.all()).await;
    assert!(protobuf.body.starts_with(b"k8s\0") && protobuf.text().contains(&y));
    let table = run(&mut kubectl(nsmux.kubeconfig(), ["get", "clusterroles"]))
        .await
        .ok();
    assert_eq!(table.lines().count(), 3, "{table}");

    let mut watch = resume(&client, KIND, rv(&list)).await;
    let mut streaming = client.watch(&format!("{}?{STREAMING}", KIND.all())).await;
    assert_eq!(streaming.until(Event::ends_initial_events).await.len(), 3);
    admin.patch(KIND, "", &other, label("red")).await;
    let written = client.patch(KIND, "", &x, label("red")).await;
    assert_eq!(watch.next_change().await.object, written);
    admin.create(KIND, "", named(&later)).await;
    assert_eq!(changes(&mut watch, 1).await, [format!("ADDED {later}")]);
    client.delete(KIND, "", &y).await;
    assert_eq!(changes(&mut watch, 1).await, [format!("DELETED {y}")]);
    assert_eq!(changes(&mut streaming, 3).await.len(), 3);
    let red = format!("{}?labelSelector=colour=red", KIND.all());
    assert_eq!(names(&client.list(&red).await), [&x]);
}

#[tokio::test]
async fn a_change_of_the_names_reaches_open_watches_and_a_forbidden_one_fails_the_list() {
    let cluster = Cluster::shared().await;
    let (admin, account) = (cluster.admin(), cluster.account().await);
    let [x, y, forbidden] = ["x", "y", "z"].map(unique);
    allow(&account, &[&x, &y], READ).await;
    for name in [&x, &y] {
        admin.create(KIND, "", named(name)).await;
    }
    let file = new_file("config.json", &config(&[&x]));
    let args = ["--config", file.to_str().unwrap(), "--empty=clusterroles"];
    let nsmux = serve(&account, &[&account.namespace], &args).await;
    let client = nsmux.client();
    let may_watch = async || {
        let asked = json!({"verb": "watch", "group": KIND.group, "resource": KIND.plural});
        review(&client, asked).await["allowed"] == true
    };
    assert!(may_watch().await);
    let mut watch = resume(&client, KIND, rv(&client.list(&KIND.all()).await)).await;
    replace(&file, &config(&[&x, &y]));
    assert_eq!(changes(&mut watch, 1).await, [format!("ADDED {y}")]);
    replace(&file, &config(&[&y]));
    assert_eq!(changes(&mut watch, 1).await, [format!("DELETED {x}")]);

    // The stand-in takes over, and then gives way again.
    replace(&file, "{}");
    assert_expires(watch).await;
    let empty = client.list(&KIND.all()).await;
    assert!(names(&empty).is_empty());
    replace(&file, &config(&[&y]));
    let not_older = format!("{}?resourceVersion={}", KIND.all(), rv(&empty));
    until("the name to show again", async || {
        // A request that the reload overtakes is told to try again.
        let reply = client.get(&not_older).await;
        reply.status != 503 && names(&reply.ok()) == [&y]
    })
    .await;
    assert_expires(resume(&client, KIND, rv(&empty)).await).await;

    replace(&file, &config(&[&y, &forbidden]));
    until("the review to say no", async || !may_watch().await).await;
    let refusal = client.get(&KIND.all()).await;
    assert!(
        refusal.status == 403 && refusal.message().contains(&forbidden),
        "{refusal:?}"
    );
    nsmux
        .logged("each of the kind's names in resourceNames")
        .await;
}

#[tokio::test]
async fn a_write_through_nsmux_is_not_overtaken_by_another_name() {
    let cluster = Cluster::shared().await;
    let (admin, account) = (cluster.admin(), cluster.account().await);
    let [x, y] = ["x", "y"].map(unique);
    allow(&account, &[&x, &y], ALL).await;
    for name in [&x, &y] {
        admin.create(KIND, "", named(name)).await;
    }
    let hop = Hop::start(&cluster).await;
    let names = format!("--names=clusterroles/{x},clusterroles/{y}");
    let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
    let nsmux = builder.args([&names, "--write-wait=60s"]).start().await;
    let client = nsmux.client();
    let mut watch = resume(&client, KIND, rv(&client.list(&KIND.all()).await)).await;

    let slow = x.clone();
    let of_x = Requests::watches(KIND).that("are of x", move |seen| seen.target.contains(&slow));
    let stall = hop.on(of_x, Fault::Stall);
    client.patch(KIND, "", &x, label("red")).await;
    admin.patch(KIND, "", &y, label("red")).await;
    let early = watch.next_within(std::time::Duration::from_secs(1)).await;
    assert!(early.is_err(), "an event overtook the write");
    drop(stall);
    assert_eq!(
        changes(&mut watch, 2).await,
        [format!("MODIFIED {x}"), format!("MODIFIED {y}")]
    );
}
