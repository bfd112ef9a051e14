//! What differs where the state folder stands in for the service account's.

use std::process::Command;

use super::*;

/// `serve` as an earlier `inject` starts it, on a machine that has the account's files.
async fn sidecar(tenant: &Tenant, state: &Path, port: &Port, flags: &[&str]) -> Process {
    let files = scratch();
    fs::write(files.join("token"), &tenant.account.token).unwrap();
    fs::write(files.join("namespace"), &tenant.namespace).unwrap();
    fs::write(files.join("ca.crt"), &tenant.cluster.pki().ca_pem).unwrap();
    let stage = r#"mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", stage])
        .args([&files, Nsmux::binary()])
        .args(["serve", "--tls", "--admin-listen=127.0.0.1:0"])
        .arg(format!("--listen={}", port.address()))
        .arg(format!("--state-dir={}", state.display()))
        .args(flags)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", scratch())
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env(
            "KUBERNETES_SERVICE_PORT",
            tenant.cluster.address().port().to_string(),
        );
    let nsmux = Process::spawn(&mut command);
    nsmux.printed("serving").await;
    nsmux
}

#[tokio::test]
#[ignore = "needs Linux user namespaces, to stage a service account's files"]
async fn only_the_service_accounts_kubeconfig_is_readable_for_other_containers() {
    let (tenant, port) = (Tenant::new().await, Port::reserve());
    let personal = format!("--kubeconfig={}", tenant.account.kubeconfig().display());
    for (flags, expected) in [(&[][..], 0o644), (&[personal.as_str()], 0o600)] {
        let state = scratch();
        let _nsmux = sidecar(&tenant, &state, &port, flags).await;
        assert_eq!(mode(state.join("kubeconfig")), expected, "{flags:?}");
    }
}

#[tokio::test]
#[ignore = "needs Linux user namespaces, to stage a service account's files"]
async fn a_namespace_that_left_while_the_sidecar_was_down_is_read_only() {
    let (tenant, state, port) = (Tenant::new().await, scratch(), Port::reserve());
    drop(sidecar(&tenant, &state, &port, &[]).await);
    let _nsmux = sidecar(&tenant, &state, &port, &["--namespaces=another"]).await;

    let ca = fs::read_to_string(state.join("ca.crt")).unwrap();
    let app = Client::new(format!("https://{}", port.address()), Some(&ca));
    let app = app.with_token(&tenant.account.token);
    assert_status(
        &app.post(&tenant.configmaps(), &named("x")).await,
        403,
        "has left the set",
    );
}
