//! Rules for single kinds.

use super::*;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn labelled(name: &str, labels: Value) -> Value {
    json!({"metadata": {"name": name, "labels": labels}})
}

async fn serve_kinds(account: &Account, namespaces: &[&String], kinds: Value) -> Nsmux {
    let config = File::config(json!({"sets": {"x": {"namespaces": namespaces, "kinds": kinds}}}));
    serve(account, &["--config", config.path()]).await
}

#[tokio::test]
async fn a_kind_with_its_own_namespaces_needs_no_rights_in_the_others() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    account.grant(&[&a], &[SECRETS], READ).await;
    let nsmux = serve_kinds(&account, &[&a, &b], json!({"Secret": {"namespaces": [a]}})).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), SECRETS).await;
    for namespace in [&b, &a] {
        cluster.admin().create(SECRETS, namespace, named("x")).await;
    }
    expect(&mut watch, [format!("ADDED {a}/x")]).await;
    assert_eq!(listed(&nsmux.client(), SECRETS).await, seeds([&a]));
    assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&a, &b]));
}

#[tokio::test]
async fn a_kinds_selectors_are_anded_with_the_clients() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let admin = cluster.admin();
    admin
        .create(
            CONFIGMAPS,
            &a,
            labelled("both", json!({"keep": "yes", "tier": "web"})),
        )
        .await;
    admin
        .create(
            CONFIGMAPS,
            &a,
            labelled("hidden", json!({"keep": "yes", "tier": "web"})),
        )
        .await;
    admin
        .create(CONFIGMAPS, &b, labelled("kept", json!({"keep": "yes"})))
        .await;
    admin
        .create(CONFIGMAPS, &b, labelled("web", json!({"tier": "web"})))
        .await;
    let rule =
        json!({"cm": {"labelSelector": "keep=yes", "fieldSelector": "metadata.name!=hidden"}});
    let nsmux = serve_kinds(&account, &[&a, &b], rule).await;
    let client = nsmux.client();

    let (all, mut watch) = list_and_watch(&client, CONFIGMAPS).await;
    assert_eq!(all, [format!("{a}/both"), format!("{b}/kept")]);
    for (query, expected) in [
        ("labelSelector=tier=web", vec![format!("{a}/both")]),
        ("labelSelector=keep!=yes", vec![]),
        (
            "fieldSelector=metadata.name!=both",
            vec![format!("{b}/kept")],
        ),
        ("fieldSelector=metadata.name=hidden", vec![]),
    ] {
        let list = client.list(&format!("{}?{query}", CONFIGMAPS.all())).await;
        assert_eq!(keys(&list), expected, "{query}");
    }
    assert_eq!(items(&client.list(&CONFIGMAPS.within(&b)).await).len(), 3);

    admin
        .patch(CONFIGMAPS, &b, "x", json!({"data": {"unseen": ""}}))
        .await;
    admin
        .patch(
            CONFIGMAPS,
            &b,
            "web",
            labelled("web", json!({"keep": "yes"})),
        )
        .await;
    admin
        .patch(
            CONFIGMAPS,
            &b,
            "kept",
            labelled("kept", json!({"keep": "no"})),
        )
        .await;
    expect(
        &mut watch,
        [format!("ADDED {b}/web"), format!("DELETED {b}/kept")],
    )
    .await;
}

#[tokio::test]
async fn a_bare_name_means_the_kind_that_kubectl_picks() {
    const NEW_EVENTS: Kind = Kind::new("events.k8s.io", "v1", "events", "Event");
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[EVENTS, NEW_EVENTS]).await;
    for namespace in [&a, &b] {
        let event = json!({"metadata": {"name": "x"}, "involvedObject": {"namespace": namespace}});
        cluster.admin().create(EVENTS, namespace, event).await;
    }
    let nsmux = serve_kinds(&account, &[&a, &b], json!({"events": {"namespaces": [a]}})).await;
    assert_eq!(listed(&nsmux.client(), EVENTS).await, seeds([&a]));
    assert_eq!(listed(&nsmux.client(), NEW_EVENTS).await, seeds([&a, &b]));
}

#[tokio::test]
async fn an_unknown_kind_is_a_warning_and_its_rule_applies_once_it_is_installed() {
    let cluster = Cluster::shared().await;
    let kind = cluster.new_kind();
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[kind]).await;
    let rules = json!({"secrest": {}, format!("Widget.v1.{}", kind.group): {"exclude": [a]}});
    let nsmux = serve_kinds(&account, &[&a, &b], rules).await;
    nsmux.logged("no kind secrest is known").await;
    nsmux.logged("did you mean secrets?").await;

    cluster.install(kind).await;
    for namespace in [&a, &b] {
        cluster.admin().create(kind, namespace, named("x")).await;
    }
    assert_eq!(listed(&nsmux.client(), kind).await, seeds([&b]));
}

#[tokio::test]
async fn a_kind_in_the_wrong_section_ends_the_start() {
    let account = Cluster::shared().await.account().await;
    let config = File::new(
        "c.yaml",
        "clusterKinds:\n  deploy: {whenForbidden: empty}\n",
    );
    let output = Nsmux::builder(account.kubeconfig())
        .args(["--config", config.path()])
        .fail()
        .await;
    assert!(
        output
            .stderr
            .contains("c.yaml:2: deployments.apps is namespaced"),
        "{output:?}"
    );
}

#[tokio::test]
async fn managed_fields_are_stripped_in_json_and_protobuf_and_nothing_else_is() {
    const MANAGER: &str = "manager-of-the-fields";
    let has = |bytes: &[u8], text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[CONFIGMAPS, SECRETS]).await;
    let writer = cluster.admin().with_header("user-agent", MANAGER);
    let object = |name: &str| labelled(name, json!({"managedFields": "a-decoy-label"}));
    let mut created = writer.create(CONFIGMAPS, &a, object("x")).await;
    writer.create(SECRETS, &a, object("x")).await;
    let nsmux = serve_kinds(
        &account,
        &[&a],
        json!({"configmaps": {"strip": ["managedFields"]}}),
    )
    .await;

    created["metadata"]
        .as_object_mut()
        .unwrap()
        .remove("managedFields")
        .unwrap();
    let list = nsmux.client().list(&CONFIGMAPS.all()).await;
    assert_eq!(items(&list)[0]["metadata"], created["metadata"]);

    for (format, name) in [("application/json", "json"), (PROTOBUF, "protobuf")] {
        let client = nsmux.client().accept(format);
        let stripped = client.get(&CONFIGMAPS.all()).await;
        assert_eq!(stripped.header("content-type"), Some(format));
        assert!(
            has(&stripped.body, "a-decoy-label") && !has(&stripped.body, MANAGER),
            "{stripped:?}"
        );
        assert!(has(&client.get(&SECRETS.all()).await.body, MANAGER));

        let from = rv(&nsmux.client().list(&CONFIGMAPS.all()).await);
        let mut watch = client
            .watch(&format!(
                "{}?watch=1&resourceVersion={from}",
                CONFIGMAPS.all()
            ))
            .await;
        writer.create(CONFIGMAPS, &a, object(name)).await;
        let frame = watch.frame_within(PATIENCE).await.unwrap();
        assert!(
            has(&frame, "a-decoy-label") && !has(&frame, MANAGER),
            "{frame:?}"
        );
    }
}

#[tokio::test]
async fn a_cluster_kinds_selector_hides_the_objects_of_others() {
    let cluster = Cluster::shared().await;
    let (account, admin) = (cluster.account().await, cluster.admin());
    account.grant_cluster(&[CLUSTER_ROLES], READ).await;
    let (ours, [old, new, foreign]) = (
        unique("example.com/ours"),
        ["old", "new", "foreign"].map(unique),
    );
    admin
        .create(CLUSTER_ROLES, "", labelled(&old, json!({&ours: "1"})))
        .await;
    let config =
        File::config(json!({"clusterKinds": {CLUSTER_ROLES.to_string(): {"labelSelector": ours}}}));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let client = nsmux.client();

    let (all, mut watch) = list_and_watch(&client, CLUSTER_ROLES).await;
    assert_eq!(all, [old.as_str()]);
    admin.create(CLUSTER_ROLES, "", named(&foreign)).await;
    admin
        .create(CLUSTER_ROLES, "", labelled(&new, json!({&ours: "2"})))
        .await;
    expect(&mut watch, [format!("ADDED {new}")]).await;
    let narrowed = client
        .list(&format!("{}?labelSelector={ours}!=1", CLUSTER_ROLES.all()))
        .await;
    assert_eq!(keys(&narrowed), [new]);
    assert_eq!(
        client.get(&CLUSTER_ROLES.object("", &foreign)).await.status,
        200
    );
}

#[tokio::test]
async fn the_options_for_cluster_scoped_kinds_work_from_the_file() {
    const CLASSES: Kind = Kind::new("networking.k8s.io", "v1", "ingressclasses", "IngressClass");
    let class = |name: &str| {
        format!(
            "apiVersion: networking.k8s.io/v1\nkind: IngressClass\nmetadata: {{name: {name}}}\n"
        )
    };
    let (_cluster, account, [a]) = seeded(["a"]).await;
    let classes = File::new("classes.yaml", class("old"));
    let config = File::config(json!({
        "clusterKinds": {"no": {"whenForbidden": "empty"}},
        "static": [classes.path()],
        "virtualNamespaces": true,
    }));
    let nsmux = serve(&account, &["--config", config.path(), "--namespaces", &a]).await;
    let client = nsmux.client();
    assert_eq!(listed(&client, NODES).await, [""; 0]);
    assert_eq!(listed(&client, NAMESPACES).await, [a]);
    assert_eq!(client.get(&CLUSTER_ROLES.all()).await.status, 403);

    let (all, mut watch) = list_and_watch(&client, CLASSES).await;
    assert_eq!(all, ["old"]);
    classes.write(class("new"));
    expect(&mut watch, ["DELETED old".into(), "ADDED new".into()]).await;
}

#[tokio::test]
async fn a_read_of_one_namespace_is_untouched_by_a_kinds_rules() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[CONFIGMAPS]).await;
    // The API server never records managers for an object that it created without any field.
    let object = json!({"metadata": {"name": "x"}, "data": {"a": "b"}});
    cluster.admin().create(CONFIGMAPS, &a, object).await;
    for rule in [
        json!({"labelSelector": "keep"}),
        json!({"strip": ["managedFields"]}),
    ] {
        let nsmux = serve_kinds(&account, &[&a], json!({"configmaps": rule})).await;
        let _feed = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
        let path = CONFIGMAPS.within(&a) + "?resourceVersion=0";
        let is_whole = |object: &Value| object["metadata"]["managedFields"].is_array();
        until("the whole object", async || {
            items(&nsmux.client().list(&path).await)
                .iter()
                .any(is_whole)
        })
        .await;
    }
}
