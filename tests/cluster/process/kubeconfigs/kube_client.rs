//! Why nsmux takes only kube-client's types, and loads them itself. When a case here fails because
//! kube-client has come to agree with kubectl, the code of ours that it justifies can go.

use ::kube_client::{Client, config::Kubeconfig};

use super::*;

/// Whom the API server sees, if kube-client gets that far.
async fn user_by_kube_client(kubeconfig: Option<Kubeconfig>) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let request = Request::post(REVIEW).header("content-type", "application/json");
    let request = request.body(review.to_string().into_bytes()).unwrap();
    let reply: Value = Client::try_from(kubeconfig?)
        .ok()?
        .request(request)
        .await
        .ok()?;
    Some(reply["status"]["userInfo"]["username"].as_str()?.into())
}

#[tokio::test]
async fn its_loader_differs_from_kubectls() {
    let (cluster, admin_user) = (Cluster::shared().await, User("admin"));
    let other = cluster.account().await;
    let (token, other_name) = (cluster.admin_token(), other.user());
    let of_user = |user: Value| config(&cluster, json!({}), user).to_string();
    let plain = of_user(admin(&cluster));
    let with = |old: &str, new: &str| plain.replacen(old, &format!("{old}{new}"), 1);
    let ask = async |case: &Case| {
        user_by_kube_client(Kubeconfig::read_from(case.home.join(".kube/config")).ok()).await
    };
    assert_eq!(ask(&Case::of(&cluster, &plain)).await.unwrap(), "admin");

    let (certificate, key) = cluster.pki().client_certificate("carol", &[]);
    let failing = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false"});
    let beside_a_plugin = json!({"client-certificate-data": base64(certificate),
        "client-key-data": base64(key), "exec": failing});
    for (what, text, expected) in [
        (
            "a second document",
            format!("{plain}\n---\nkind: Other"),
            admin_user,
        ),
        (
            "a repeated key",
            with("{", r#""current-context":"gone","#),
            admin_user,
        ),
        (
            "a context without a cluster",
            with(r#""contexts":["#, r#"{"name":"x","context":{}},"#),
            admin_user,
        ),
        (
            "a name twice",
            with(r#""users":["#, r#"{"name":"x"},{"name":"x"},"#),
            Refusal("two users"),
        ),
        ("wrapped base64", with(r#"-data":""#, r"\n"), admin_user),
        (
            "empty fields",
            of_user(json!({"token": token, "username": "", "password": ""})),
            admin_user,
        ),
        (
            "a token beside its file",
            of_user(json!({"token": token, "tokenFile": file("token", &other.token)})),
            User(&other_name),
        ),
        (
            "a certificate beside a plugin",
            of_user(beside_a_plugin),
            User("carol"),
        ),
    ] {
        let case = Case::of(&cluster, text);
        case.expect(what, expected).await;
        let by_kubectl = match expected {
            User(name) => Some(name),
            Refusal(_) => None,
        };
        assert_ne!(ask(&case).await.as_deref(), by_kubectl, "{what}");
    }
}
