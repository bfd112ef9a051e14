//! A running nsmux takes up new credentials of its user, and never those of another.

use super::*;

#[tokio::test]
async fn a_new_login_is_taken_up_but_not_one_for_another_user_or_cluster() {
    let tenant = Tenant::new().await;
    let (cluster, other) = (&tenant.cluster, tenant.cluster.account().await);
    let kubeconfig = tenant.account.kubeconfig();
    let nsmux = tenant.nsmux_on(kubeconfig.clone()).args(["--tls"]);
    let nsmux = nsmux.start().await;
    let log_in = |fields: Value, user: Value| {
        replace(&kubeconfig, config(cluster, fields, user).to_string());
    };

    let token = tenant.account.new_token().await;
    let renewed = credential_id(&tenant.account.client().with_token(&token)).await;
    log_in(json!({}), json!({"token": token}));
    nsmux.logged("took up new credentials").await;
    assert_eq!(credential_id(&nsmux.client()).await, renewed);

    let (certificate, key) = cluster.pki().client_certificate("carol", &[]);
    let carol =
        json!({"client-certificate-data": base64(certificate), "client-key-data": base64(key)});
    for (user, holder) in [
        (
            json!({"token": other.token}),
            format!("a token for {:?}", other.user()),
        ),
        (admin(cluster), "a token that names no user".into()),
        (carol, "a certificate for \"carol\"".into()),
    ] {
        log_in(json!({}), user);
        nsmux.logged(&format!("would now get {holder}")).await;
        assert_eq!(credential_id(&nsmux.client()).await, renewed);
    }
    // The other user's token was in the kubeconfig, and still does not stand for nsmux.
    let as_other = nsmux.client().with_token(&other.token);
    assert_eq!(whoami(&as_other).await, other.user());

    log_in(
        json!({"server": "https://127.0.0.1:1"}),
        json!({"token": token}),
    );
    nsmux.logged("now has another cluster or user").await;
    fs::remove_file(&kubeconfig).unwrap();
    nsmux.logged("is gone").await;
    assert_eq!(credential_id(&nsmux.client()).await, renewed);
}

#[tokio::test]
async fn a_token_file_may_rotate_but_not_to_another_user() {
    let tenant = Tenant::new().await;
    let token = file("token", format!("{}\n", tenant.account.token));
    let kubeconfig = tenant.kubeconfig_as(json!({"tokenFile": token}));
    let nsmux = tenant.nsmux_on(kubeconfig).start().await;
    let client = nsmux.client();
    let first = credential_id(&client).await;

    replace(&token, &tenant.cluster.account().await.token);
    until("the warning", async || {
        assert_eq!(credential_id(&client).await, first);
        nsmux.logs().contains("restart nsmux to follow it")
    })
    .await;

    replace(&token, tenant.account.new_token().await);
    until("the new token", async || {
        credential_id(&client).await != first
    })
    .await;
    assert_eq!(whoami(&client).await, tenant.account.user());
}
