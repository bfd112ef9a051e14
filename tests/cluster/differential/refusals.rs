//! Requests that may be refused: nsmux must take or refuse each as the API server does.

use futures::future::join_all;

use super::content;
use super::forms::*;
use super::scene::Scene;
use crate::support::*;

on_both_kinds!(
    a_malformed_request_gets_the_same_code_and_reason,
    a_list_from_the_future_times_out_alike,
    accept_is_negotiated_alike,
    other_paths_and_methods_are_not_merged,
    a_forbidden_namespace_fails_the_whole_request,
);

/// The code, then the reason of a refusal or the content type of a success.
async fn outcome(client: &Client, path: &str) -> String {
    match client.try_watch(path).await {
        Ok(stream) => format!("200 {:?}", stream.headers["content-type"]),
        Err(reply) => format!("{} {}", reply.status, content::reason(&reply)),
    }
}

/// Sends each path with its Accept header to both, and reports all differences at once.
async fn assert_same_outcomes(scene: &Scene, cases: impl IntoIterator<Item = (&str, String)>) {
    let mut differences = Vec::new();
    for (accept, path) in cases {
        let ours = outcome(&scene.client.accept(accept), &path).await;
        let theirs = outcome(&scene.cluster.admin().accept(accept), &path).await;
        if ours != theirs {
            differences.push(format!(
                "{path} as {accept}\n     nsmux: {ours}\nAPI server: {theirs}"
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

async fn a_malformed_request_gets_the_same_code_and_reason(scene: Scene) {
    let mut queries = Vec::new();
    for query in [
        "labelSelector=a%20b",
        "labelSelector=a%3D%3D%3Db",
        "labelSelector=a+in+(b",
        "labelSelector=a%3D%FF",
        "labelSelector=-a",
        "labelSelector=a>b",
        "labelSelector=a>1",
        "labelSelector=a,",
        "labelSelector=%zz",
        "labelSelector=a;b",
        "fieldSelector=metadata.name",
        "fieldSelector=spec.unknown=1",
        "fieldSelector=metadata.name=a%5Cb",
        "fieldSelector=metadata.name=a/b",
        "fieldSelector=metadata.namespace!=Not_A_Name",
        &format!(
            "fieldSelector=metadata.namespace={},spec.unknown=1",
            scene.set[0]
        ),
        "limit=many",
        "limit=1.5",
        "limit=",
        "limit=99999999999999999999",
        "timeoutSeconds=soon",
        "timeoutSeconds=",
        "timeout=soon",
        "resourceVersionMatch=Exact",
        "resourceVersionMatch=NotOlderThan",
        "resourceVersionMatch=Exact&resourceVersion=0",
        "resourceVersionMatch=Newest&resourceVersion=1",
        "resourceVersionMatch=NotOlderThan&resourceVersion=1",
        "resourceVersionMatch=NotOlderThan&resourceVersion=1&continue=abc",
        "sendInitialEvents=true",
        "sendInitialEvents=false",
        "sendInitialEvents=true&resourceVersionMatch=Exact&resourceVersion=1",
        "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&continue=abc",
    ] {
        queries.extend([query.to_owned(), format!("watch=1&{query}")]);
    }
    queries.push("sendInitialEvents=true&resourceVersionMatch=NotOlderThan".into());
    let all = scene.kind.all();

    // Older API servers fail with a 500 on these lists, and those without streaming lists take these
    // watches. nsmux is as 1.34.
    let versions = ["abc", "-1", "99999999999999999999"].map(|rv| format!("resourceVersion={rv}"));
    let tokens = ["abc", "e30", "%00"].map(|token| format!("continue={token}"));
    queries.extend(versions.iter().map(|query| format!("watch=1&{query}")));
    queries.extend(tokens.clone());
    let lists = versions.map(|query| (query, "400 BadRequest"));
    let watches = tokens.map(|query| (format!("watch=1&{query}"), "422 Invalid"));
    for (query, expected) in lists.into_iter().chain(watches) {
        assert_eq!(
            outcome(&scene.client, &format!("{all}?{query}")).await,
            expected,
            "{query}"
        );
        let is_judged = !query.starts_with("watch") || scene.cluster.has_streaming_lists();
        if scene.cluster.minor() >= 34 && is_judged {
            queries.push(query);
        }
    }

    let plain = queries
        .iter()
        .map(|query| (JSON.list_accept, format!("{all}?{query}")));
    let tables = [
        "includeObject=All",
        "includeObject=",
        "watch=1&includeObject=All",
    ];
    let tables = tables.map(|query| (TABLE.list_accept, format!("{all}?{query}")));
    let protobuf = [
        "labelSelector=-a",
        "fieldSelector=spec.unknown=1",
        "watch=1&fieldSelector=spec.unknown=1",
    ];
    let protobuf = protobuf.map(|query| (PROTOBUF.list_accept, format!("{all}?{query}")));
    let unlistable = ["", "?watch=1"].map(|query| ("*/*", format!("/api/v1/bindings{query}")));
    assert_same_outcomes(
        &scene,
        plain.chain(tables).chain(protobuf).chain(unlistable),
    )
    .await;

    for unknown in [
        format!("{}/unknowns", scene.kind.root()),
        all.replace("/v1/", "/v9/"),
    ] {
        assert_eq!(scene.cluster.admin().get(&unknown).await.status, 404);
        assert_eq!(outcome(&scene.client, &unknown).await, "404 NotFound");
    }

    // Each side only understands its own tokens.
    let mut outcomes = Vec::new();
    for client in [&scene.client, scene.cluster.admin()] {
        let page = client.list(&format!("{all}?limit=1")).await;
        let token = page["metadata"]["continue"].as_str().unwrap();
        let mut seen = Vec::new();
        for more in [
            format!("resourceVersion={}", rv(&page)),
            "resourceVersion=0".into(),
        ] {
            seen.push(
                outcome(
                    client,
                    &scene.ours(JSON, &format!("continue={token}&{more}")),
                )
                .await,
            );
        }
        outcomes.push(seen);
    }
    assert_eq!(outcomes[0], outcomes[1]);
}

async fn a_list_from_the_future_times_out_alike(scene: Scene) {
    let check = async |options: &str| {
        let query = format!("resourceVersion=999999999&{options}");
        let (ours, theirs) =
            tokio::join!(scene.our_list(JSON, &query), scene.their_list(JSON, &query));
        assert!(theirs.status >= 500, "{theirs:?}");
        // Clients tell this error from other timeouts by its cause.
        let cause = |reply: &Reply| {
            (
                reply.status,
                reply.reason(),
                reply.json()["details"]["causes"][0]["reason"].clone(),
            )
        };
        assert_eq!(cause(&ours), cause(&theirs), "{query}");
    };
    join_all(
        [
            "",
            "resourceVersionMatch=NotOlderThan",
            "resourceVersionMatch=Exact",
        ]
        .map(check),
    )
    .await;
}

async fn accept_is_negotiated_alike(scene: Scene) {
    const PROTO: &str = "application/vnd.kubernetes.protobuf";
    const META: &str = "g=meta.k8s.io;v=v1";
    let accepts = [
        String::new(),
        "*/*".into(),
        "application/json;charset=utf-8".into(),
        "application/json;stream=watch".into(),
        "application/json;pretty=1".into(),
        "application/yaml".into(),
        "text/html".into(),
        "text/html, application/json".into(),
        "text/html,application/xml;q=0.9,*/*;q=0.8".into(),
        "nonsense".into(),
        PROTO.into(),
        format!("{PROTO};stream=watch"),
        format!("{PROTO},application/json"),
        format!("application/json,{PROTO}"),
        format!("application/json;q=0.5,{PROTO}"),
        format!("*/*,{PROTO}"),
        format!("{PROTO};as=Table;{META}"),
        format!("{PROTO};as=Table;{META},application/json"),
        format!("application/yaml;as=Table;{META}"),
        "application/json;as=Table".into(),
        "application/json;as=Table;g=meta.k8s.io;v=v2".into(),
        "application/json;as=Table;g=meta.k8s.io;v=v2,application/json".into(),
        format!("application/json;as=Unknown;{META}"),
        format!("application/json;as=PartialObjectMetadata;{META}"),
        format!("application/json;as=PartialObjectMetadataList;{META}"),
        format!(
            "{PROTO};as=PartialObjectMetadataList;{META},application/json;as=PartialObjectMetadataList;{META},application/json"
        ),
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1beta1".into(),
    ];
    let paths = [scene.ours(JSON, ""), scene.ours(JSON, "watch=1")];
    let cases = accepts
        .iter()
        .flat_map(|accept| paths.clone().map(|path| (accept.as_str(), path)));
    assert_same_outcomes(&scene, cases).await;
}

/// These get what the account itself would get.
async fn other_paths_and_methods_are_not_merged(scene: Scene) {
    let (kind, a) = (scene.kind, &scene.set[1]);
    let all = kind.all();
    let direct = scene.account.client();
    for (method, path) in [
        (Method::GET, kind.object(a, "x")),
        (Method::GET, kind.object(a, "missing")),
        (Method::GET, kind.object(&scene.outside, "x")),
        (Method::GET, kind.within(&scene.account.namespace)),
        (
            Method::GET,
            format!(
                "{}?{}",
                kind.within(&scene.outside),
                super::scene::exactly(scene.cluster.revision().await)
            ),
        ),
        (Method::GET, format!("{all}/x")),
        (Method::GET, NODES.all()),
        (Method::GET, NAMESPACES.all()),
        (Method::GET, kind.root()),
        (Method::GET, "/version".into()),
        (Method::POST, all.clone()),
        (Method::DELETE, all.clone()),
    ] {
        let ours = scene.client.send(method.clone(), &path, None).await;
        let theirs = direct.send(method.clone(), &path, None).await;
        assert_eq!(
            (ours.status, ours.text()),
            (theirs.status, theirs.text()),
            "{method} {path}"
        );
    }
}

async fn a_forbidden_namespace_fails_the_whole_request(scene: Scene) {
    let a = &scene.set[1];
    scene.account.revoke(a).await;
    let theirs = scene.account.client().get(&scene.kind.within(a)).await;
    for query in [
        "",
        "limit=1",
        "resourceVersion=0",
        "watch=1",
        "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan",
    ] {
        let ours = scene
            .client
            .try_watch(&scene.ours(JSON, query))
            .await
            .expect_err(query);
        assert_eq!(
            (ours.status, ours.reason()),
            (403, theirs.reason()),
            "{query}"
        );
        let message = ours.message();
        assert!(
            message.contains(a.as_str()) && message.contains(scene.kind.plural),
            "{message}"
        );
        assert!(
            message.contains("list") || message.contains("watch"),
            "{message}"
        );
    }

    scene.account.grant(&[a], &[scene.kind], READ).await;
    scene.same_list(JSON, "", "").await;
}
