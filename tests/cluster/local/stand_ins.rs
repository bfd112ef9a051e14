//! `--empty`, `--static` and `whenForbidden`.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{Message, protocol::frame::coding::CloseCode};

use super::*;

/// IngressClasses, each given as a name and the value of its `tier` label.
fn classes(classes: &[(&str, &str)]) -> String {
    let document = |(name, tier): &(&str, &str)| {
        format!(
            "kind: IngressClass\napiVersion: networking.k8s.io/v1\n\
             metadata: {{name: {name}, labels: {{tier: {tier}}}}}\n\
             spec: {{controller: example.com/{name}}}\n"
        )
    };
    classes
        .iter()
        .map(document)
        .collect::<Vec<_>>()
        .join("---\n")
}

async fn tenant() -> (Account, String) {
    let (account, [a]) = Cluster::shared().await.tenant(["a"], &[]).await;
    (account, a)
}

async fn serve_static(text: &str) -> (Nsmux, PathBuf) {
    let (account, a) = tenant().await;
    let file = new_file("classes.yaml", text);
    let nsmux = serve(&account, &[&a], &["--static", file.to_str().unwrap()]).await;
    (nsmux, file)
}

#[tokio::test]
async fn a_refused_kind_stays_refused_and_the_log_names_the_option_once() {
    let (account, a) = tenant().await;
    let nsmux = serve(&account, &[&a], &[]).await;
    for kind in [NODES, NODES, NODES, NAMESPACES] {
        let direct = account.client().get(&kind.all()).await;
        let proxied = nsmux.client().get(&kind.all()).await;
        assert_eq!((proxied.status, proxied.body), (403, direct.body));
    }
    nsmux.logged("--virtual-namespaces").await;
    assert_eq!(nsmux.logs().matches("--empty nodes").count(), 1);
}

#[tokio::test]
async fn an_empty_kind_has_an_empty_list_and_a_quiet_watch_with_a_warning() {
    let (account, a) = tenant().await;
    let nsmux = serve(&account, &[&a], &["--empty", "nodes"]).await;
    let client = nsmux.client();
    let reply = client.get(&NODES.all()).await;
    assert!(
        reply
            .header("warning")
            .unwrap()
            .contains("may not list nodes")
    );
    let list = reply.ok();
    assert_eq!(
        (&list["kind"], &list["items"]),
        (&json!("NodeList"), &json!([]))
    );

    let from_list = format!("watch=1&resourceVersion={}", rv(&list));
    for query in [
        &from_list,
        "watch=1",
        "watch=1&fieldSelector=spec.unschedulable=false",
    ] {
        let mut watch = client
            .watch(&format!("{}?{query}&timeoutSeconds=1", NODES.all()))
            .await;
        assert!(watch.headers.contains_key("warning"));
        assert!(watch.rest().await.is_empty());
    }
    let streaming = format!("{}?{STREAMING}", NODES.all());
    let end = client.watch(&streaming).await.next().await;
    assert!(end.ends_initial_events());
    assert_eq!((&end.object["kind"], end.rv()), (&json!("Node"), rv(&list)));

    let reply = client.accept(PROTOBUF).get(&NODES.all()).await;
    assert_eq!(reply.header("content-type"), Some(PROTOBUF));
    assert!(reply.body.starts_with(b"k8s\0") && reply.text().contains("NodeList"));
    let output = run(&mut kubectl(nsmux.kubeconfig(), ["get", "nodes"])).await;
    assert!(output.status.success() && output.stderr.contains("No resources found"));
}

#[tokio::test]
async fn a_403_by_name_never_becomes_a_404() {
    let (account, a) = tenant().await;
    let file = new_file("classes.yaml", &classes(&[("web", "x")]));
    let args = [
        "--virtual-namespaces",
        "--empty=nodes",
        "--static",
        file.to_str().unwrap(),
    ];
    let nsmux = serve(&account, &[&a], &args).await;
    for (kind, name) in [
        (NODES, "one"),
        (INGRESS_CLASSES, "other"),
        (NAMESPACES, "default"),
    ] {
        let reply = nsmux.client().get(&kind.object("", name)).await;
        assert_eq!(reply.status, 403, "{kind}");
    }
}

#[tokio::test]
async fn static_objects_are_selected_paged_and_shown_in_every_shape() {
    let (nsmux, _) = serve_static(&classes(&[("c", "x"), ("a", "x"), ("b", "z")])).await;
    let (client, all) = (nsmux.client(), INGRESS_CLASSES.all());
    let list = client.list(&all).await;
    assert_eq!(names(&list), ["a", "b", "c"]);
    assert_eq!(list["items"][1]["spec"]["controller"], "example.com/b");
    for (query, expected) in [
        ("labelSelector=tier=x", vec!["a", "c"]),
        ("labelSelector=tier+notin+(x)", vec!["b"]),
        (
            "labelSelector=tier=x&fieldSelector=metadata.name!=a",
            vec!["c"],
        ),
    ] {
        assert_eq!(
            names(&client.list(&format!("{all}?{query}")).await),
            expected
        );
    }
    for query in [
        "labelSelector=a+b",
        "fieldSelector=spec.controller=x",
        "continue=x",
        "shardSelector=x",
    ] {
        assert_eq!(client.get(&format!("{all}?{query}")).await.status, 400);
    }

    let partial = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let accept = format!("{PROTOBUF}{partial},application/json{partial}");
    let metadata = client.accept(&accept).list(&all).await;
    assert_eq!(metadata["kind"], "PartialObjectMetadataList");
    assert_eq!(
        metadata["items"][0]["metadata"],
        list["items"][0]["metadata"]
    );
    assert_eq!(metadata["items"][0].get("spec"), None);
    assert_eq!(client.accept(PROTOBUF).get(&all).await.status, 406);

    let get = ["get", "ingressclasses", "--chunk-size=2", "-L", "tier"];
    let table = run(&mut kubectl(nsmux.kubeconfig(), get)).await.ok();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words.join(" "),
        "NAME AGE TIER a <unknown> x b <unknown> z c <unknown> x"
    );
}

#[tokio::test]
async fn a_changed_static_file_reaches_open_and_resumed_watches() {
    let (nsmux, file) = serve_static(&classes(&[("a", "x"), ("b", "x"), ("same", "x")])).await;
    let (client, all) = (nsmux.client(), INGRESS_CLASSES.all());
    // A stand-in cannot go back to a revision for a later page, so it ignores the limit.
    let list = client.list(&format!("{all}?limit=1")).await;
    assert_eq!(names(&list), ["a", "b", "same"]);
    let start = rv(&list);
    let mut open = resume(&client, INGRESS_CLASSES, start).await;
    let selected = format!("{all}?watch=1&resourceVersion={start}&labelSelector=tier=x");
    let mut selected = client.watch(&selected).await;

    replace(&file, &classes(&[("b", "z"), ("c", "x"), ("same", "x")]));
    let expected = ["DELETED a", "MODIFIED b", "ADDED c"];
    let first = open.next().await;
    assert_eq!(changes(&mut open, 2).await, expected[1..]);
    assert_eq!(
        changes(&mut selected, 3).await,
        ["DELETED a", "DELETED b", "ADDED c"]
    );
    let mut from_list = resume(&client, INGRESS_CLASSES, start).await;
    assert_eq!(changes(&mut from_list, 3).await, expected);
    let mut from_event = resume(&client, INGRESS_CLASSES, first.rv()).await;
    assert_eq!(changes(&mut from_event, 2).await, expected[1..]);
}

#[tokio::test]
async fn a_resume_that_cannot_be_explained_gets_a_410_and_the_next_list_succeeds() {
    let (mut nsmux, _) = serve_static(&classes(&[("a", "x")])).await;
    let before = rv(&nsmux.client().list(&INGRESS_CLASSES.all()).await);
    nsmux.restart().await;
    let client = nsmux.client();
    for unknown in [before, Cluster::shared().await.revision().await] {
        assert_expires(resume(&client, INGRESS_CLASSES, unknown).await).await;
        let again = format!("{}?resourceVersion={unknown}", INGRESS_CLASSES.all());
        assert_eq!(names(&client.list(&again).await), ["a"]);
    }
}

#[tokio::test]
async fn a_granted_right_ends_the_stand_in_and_shows_the_real_objects() {
    let (account, a) = tenant().await;
    let real = unique("class");
    let class = json!({"metadata": {"name": real}, "spec": {"controller": "example.com/x"}});
    Cluster::shared()
        .await
        .admin()
        .create(INGRESS_CLASSES, "", class)
        .await;
    let nsmux = serve(
        &account,
        &[&a],
        &["--empty=ingressclasses", "--watch-renewal=1s"],
    )
    .await;
    let (client, all) = (nsmux.client(), INGRESS_CLASSES.all());
    let stand_in = rv(&client.list(&all).await);
    let open = resume(&client, INGRESS_CLASSES, stand_in).await;

    account.grant_cluster(&[INGRESS_CLASSES], READ).await;
    assert_expires(open).await;
    assert_expires(resume(&client, INGRESS_CLASSES, stand_in).await).await;
    for matching in ["", "NotOlderThan"] {
        let again = format!("{all}?resourceVersion={stand_in}&resourceVersionMatch={matching}");
        let reply = client.get(&again).await;
        assert_eq!(reply.header("warning"), None);
        assert!(names(&reply.ok()).contains(&real.as_str()));
    }
}

#[tokio::test]
async fn objects_that_may_be_listed_but_not_watched_are_never_shown_as_none() {
    let (account, a) = tenant().await;
    account.grant_cluster(&[CLUSTER_ROLES], &["list"]).await;
    let nsmux = serve(&account, &[&a], &["--empty=clusterroles"]).await;
    let (client, all) = (nsmux.client(), CLUSTER_ROLES.all());
    assert_eq!(client.get(&format!("{all}?{STREAMING}")).await.status, 403);
    let list = client.list(&format!("{all}?limit=1")).await;
    assert_eq!(items(&list).len(), 1);
    let watch = format!(
        "{all}?watch=1&timeoutSeconds=1&resourceVersion={}",
        rv(&list)
    );
    assert_expires(client.watch(&watch).await).await;
}

#[tokio::test]
async fn the_config_file_covers_kinds_and_its_reloads_reach_their_watches() {
    let (account, a) = tenant().await;
    let file = new_file("classes.yaml", &classes(&[("a", "x"), ("b", "z")]));
    let config = |tier: &str, nodes: &str| {
        let kinds = json!({
            "ingressclasses": {"labelSelector": format!("tier={tier}")},
            "nodes": {"whenForbidden": nodes},
        });
        json!({"static": [file], "clusterKinds": kinds}).to_string()
    };
    let path = new_file("config.json", &config("x", "empty"));
    let nsmux = serve(&account, &[&a], &["--config", path.to_str().unwrap()]).await;
    let client = nsmux.client();
    let nodes = resume(&client, NODES, rv(&client.list(&NODES.all()).await)).await;
    let mut watch = client
        .watch(&format!("{}?watch=1", INGRESS_CLASSES.all()))
        .await;
    assert_eq!(changes(&mut watch, 1).await, ["ADDED a"]);

    replace(&path, &config("z", "fail"));
    assert_eq!(changes(&mut watch, 2).await, ["DELETED a", "ADDED b"]);
    assert_expires(nodes).await;
    assert_eq!(client.get(&NODES.all()).await.status, 403);
}

#[tokio::test]
async fn watches_beyond_the_limit_get_a_429_until_one_leaves() {
    let (account, a) = tenant().await;
    let nsmux = serve(&account, &[&a], &["--empty=nodes", "--max-watchers=1"]).await;
    let (client, path) = (nsmux.client(), format!("{}?watch=1", NODES.all()));
    let first = client.watch(&path).await;
    assert_eq!(client.try_watch(&path).await.unwrap_err().status, 429);
    drop(first);
    until("room for a watch", async || {
        client.try_watch(&path).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn watches_over_http_and_websocket_end_cleanly_at_shutdown() {
    let (account, a) = tenant().await;
    let args = [
        "--empty=nodes",
        "--virtual-namespaces",
        "--shutdown-grace=1h",
    ];
    let mut nsmux = serve(&account, &[&a], &args).await;
    let mut plain = nsmux
        .client()
        .watch(&format!("{}?{STREAMING}", NAMESPACES.all()))
        .await;
    let end = plain.until(Event::ends_initial_events).await.pop().unwrap();
    assert_eq!(
        plain.next_within(Duration::from_millis(50)).await.err(),
        Some(Stop::Silent)
    );

    let url = format!("ws://{}{}?{STREAMING}", nsmux.address(), NODES.all());
    let connection = TcpStream::connect(nsmux.address()).await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async(url, connection)
        .await
        .unwrap();
    let first = within("a message", socket.next()).await.unwrap().unwrap();
    assert!(Event::parse(first.into_data()).ends_initial_events());
    socket.send(Message::Ping("there?".into())).await.unwrap();
    let pong = within("a pong", socket.next()).await.unwrap().unwrap();
    assert_eq!(pong, Message::Pong("there?".into()));

    nsmux.signal(Signal::SIGTERM);
    let closing = plain.rest().await;
    assert!(matches!(&closing[..], [last] if last.is_bookmark() && last.rv() == end.rv()));
    let rest: Vec<_> = within("the close", socket.collect()).await;
    let Some(Ok(Message::Close(Some(close)))) = rest.last() else {
        panic!("{rest:?}");
    };
    assert_eq!(close.code, CloseCode::Normal);
    assert!(nsmux.exited().await.success());
}
