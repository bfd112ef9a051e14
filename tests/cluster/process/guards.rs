//! Who may borrow nsmux's identity.

use base64::prelude::*;

use super::*;
use crate::support::hop::Requests;

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    for (client, path, port) in [
        (nsmux.client(), "/version", nsmux.address().port()),
        (nsmux.admin(), "/metrics", nsmux.admin_address().port()),
    ] {
        for (name, value) in [
            ("Host", format!("site.invalid:{port}")),
            ("Host", "localhost.site.invalid".into()),
            ("Host", "127.0.0.1.site.invalid".into()),
            ("Host", "site.invalid@localhost".into()),
            ("Origin", format!("http://site.invalid:{port}")),
            ("Origin", "http://127.0.0.1:1".into()),
            ("Origin", "http://localhost".into()),
            ("Origin", "null".into()),
        ] {
            assert_status(&client.with_header(name, &value).get(path).await, 403, name);
        }
        for (name, value) in [
            ("Host", format!("LOCALHOST:{port}")),
            ("Host", "[::1]:1234".into()),
            ("Origin", format!("http://127.0.0.1:{port}")),
        ] {
            let reply = client.with_header(name, &value).get(path).await;
            assert_eq!(reply.status, 200, "{name}: {value}");
        }
    }
    let absolute = "GET http://site.invalid/version HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let head = read_head(&mut send_raw(nsmux.address(), absolute).await).await;
    assert!(head.starts_with("HTTP/1.1 403"), "{head}");
}

#[tokio::test]
async fn only_a_token_that_nsmux_verified_may_come_with_any_origin() {
    let tenant = Tenant::new().await;
    let stranger = tenant.cluster.account().await;
    for (tls, code) in [("--tls", 200), ("--tls=false", 403)] {
        let nsmux = tenant.nsmux().args([tls]).start().await;
        let dashboard = nsmux
            .client()
            .with_header("origin", "http://localhost:4466");
        let upstreams = dashboard.with_token(&tenant.account.token);
        for client in [&dashboard, &upstreams] {
            assert_eq!(client.get(&CONFIGMAPS.all()).await.status, code);
        }
        for client in [dashboard.anonymous(), dashboard.with_token(&stranger.token)] {
            assert_status(&client.get("/version").await, 403, "Origin");
        }
        let misled = dashboard.with_header("host", "site.invalid");
        assert_status(&misled.get("/version").await, 403, "Host");
    }
}

#[tokio::test]
async fn a_callers_token_is_judged_upstream_though_nsmux_has_a_certificate() {
    let tenant = Tenant::new().await;
    let kubeconfig = tenant.certificate_kubeconfig("root", &["system:masters"]);
    let nsmux = tenant.nsmux_on(kubeconfig).start().await;
    let own = nsmux.client();
    let cached = format!("{}?resourceVersion=0", CONFIGMAPS.all());
    let _feed = own.watch(&format!("{}?watch=1", CONFIGMAPS.all())).await;
    own.list(&cached).await;

    let caller = own.with_token(&tenant.account.token);
    assert_eq!(whoami(&caller).await, tenant.account.user());
    assert_status(&caller.get(&cached).await, 403, "at the cluster scope");
    assert_eq!(own.with_token("wrong").get(&cached).await.status, 401);
    for void in [
        own.with_header("authorization", ""),
        own.with_header("authorization", "Basic Zm9vOmJhcg=="),
        caller.with_header("connection", "authorization"),
    ] {
        let reply = void.get(&cached).await;
        assert!(matches!(reply.status, 401 | 403), "{reply:?}");
    }
    assert_eq!(whoami(&own).await, "root");
}

#[tokio::test]
async fn a_token_in_a_websocket_protocol_is_the_callers_own() {
    let tenant = Tenant::new().await;
    let kubeconfig = tenant.certificate_kubeconfig("root", &["system:masters"]);
    let nsmux = tenant.nsmux_on(kubeconfig).start().await;
    let token = BASE64_URL_SAFE_NO_PAD.encode(&tenant.account.token);
    let protocols = format!("base64.binary.k8s.io, base64url.bearer.authorization.k8s.io.{token}");
    for path in [CONFIGMAPS.all(), CONFIGMAPS.within("default")] {
        let path = format!("{path}?watch=1");
        assert!(websocket(&nsmux, &path, None).await.is_ok());
        assert_eq!(
            websocket(&nsmux, &path, Some(&protocols)).await.err(),
            Some(403)
        );
    }
}

#[tokio::test]
async fn impersonation_is_judged_upstream_as_the_impersonated_user() {
    let tenant = Tenant::new().await;
    for tls in ["--tls=false", "--tls"] {
        let nsmux = tenant
            .nsmux_on(tenant.cluster.admin_kubeconfig())
            .args([tls])
            .start()
            .await;
        nsmux.client().list(&CONFIGMAPS.all()).await;
        let erin = nsmux.client().with_header("impersonate-user", "erin");
        assert_eq!(whoami(&erin).await, "erin");
        assert_status(&erin.get(&CONFIGMAPS.all()).await, 403, "User \"erin\"");
        // With a token of its own, it needs the right to impersonate itself.
        let unentitled = erin.with_token(&tenant.account.token);
        assert_status(&review(&unentitled).await, 403, "cannot impersonate");
    }
}

#[tokio::test]
async fn impersonation_that_would_run_as_nsmux_never_goes_upstream() {
    let tenant = Tenant::new().await;
    let hop = Hop::start_http1(&tenant.cluster).await;
    let nsmux = tenant.nsmux_via(&hop).start().await;
    for headers in [
        "Impersonate-Group: g",
        "Impersonate-Unknown: x",
        "Impersonate-User: ",
        "Impersonate-User: \r\nImpersonate-User: erin",
        "Impersonate-User: erin\r\nConnection: keep-alive, IMPERSONATE-User",
    ] {
        let path = tenant.configmaps();
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n");
        let head = read_head(&mut send_raw(nsmux.address(), &request).await).await;
        assert!(head.starts_with("HTTP/1.1 400"), "{headers}: {head}");
    }
    assert_eq!(hop.count(&Requests::reads(CONFIGMAPS)), 0);
    assert_eq!(
        nsmux
            .metric("nsmux_requests_total", &[("answer", "refused")])
            .await,
        5.0
    );
}

#[tokio::test]
async fn a_kubeconfig_that_impersonates_cannot_be_talked_out_of_it() {
    let tenant = Tenant::new().await;
    let user =
        json!({"token": tenant.cluster.admin_token(), "as": "frank", "as-groups": ["a", "b"]});
    let nsmux = tenant.nsmux_on(tenant.kubeconfig_as(user)).start().await;
    let client = &nsmux.client();
    let user = &review(client).await.ok()["status"]["userInfo"];
    assert_eq!(user["username"], "frank");
    assert_eq!(user["groups"], json!(["a", "b", "system:authenticated"]));

    let other = client.with_header("impersonate-user", "erin");
    assert_status(&review(&other).await, 403, "impersonates a user already");
    assert_eq!(
        whoami(&client.with_token(&tenant.account.token)).await,
        tenant.account.user()
    );
}
