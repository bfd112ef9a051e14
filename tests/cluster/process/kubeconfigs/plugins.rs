//! `exec` credential plugins.

use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::*;

const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

fn credential(version: &str, status: Value) -> String {
    json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string()
}

/// A user whose plugin is a shell script, with further fields.
fn script(text: &str, fields: Value) -> Value {
    let mut exec = json!({"apiVersion": V1BETA1, "command": "sh", "args": ["-c", text]});
    for (key, value) in fields.as_object().unwrap() {
        exec[key] = value.clone();
    }
    json!({"exec": exec})
}

fn lines(path: &Path) -> usize {
    fs::read_to_string(path).unwrap_or_default().lines().count()
}

#[tokio::test]
async fn plugins_are_run_and_judged_as_by_kubectl() {
    let cluster = Cluster::shared().await;
    let token = cluster.admin_token();
    let (certificate, key) = cluster.pki().client_certificate("carol", &[]);
    let status = |status: Value| credential(V1BETA1, status);
    let (good, admin) = (status(json!({"token": token})), User("admin"));
    let in_yaml =
        format!("apiVersion: {V1BETA1}\nkind: ExecCredential\nstatus: {{token: {token}}}");
    let ending = |end: &str| status(json!({"token": token, "expirationTimestamp": end}));
    let none = json!({});
    for (fields, output, expected) in [
        (none.clone(), good.clone(), admin),
        (none.clone(), in_yaml, admin),
        (none.clone(), ending("2999-01-01T00:00:00.5+02:00"), admin),
        (none.clone(), ending("2001-01-01T00:00:00Z"), admin),
        (
            json!({"apiVersion": V1, "interactiveMode": "Never"}),
            credential(V1, json!({"token": token})),
            admin,
        ),
        (
            json!({"command": "./bin/plugin", "args": null, "env": null}),
            good.clone(),
            admin,
        ),
        (
            json!({"command": "cat", "args": ["output"], "env": [{"name": "PATH"}]}),
            good.clone(),
            admin,
        ),
        (
            none.clone(),
            status(
                json!({"token": "", "clientCertificateData": certificate, "clientKeyData": key}),
            ),
            User("carol"),
        ),
        (
            none.clone(),
            status(
                json!({"token": "wrong", "clientCertificateData": certificate, "clientKeyData": key}),
            ),
            User("carol"),
        ),
        (
            none.clone(),
            ending("soon"),
            Refusal("status.expirationTimestamp"),
        ),
        (
            none.clone(),
            format!("{{{SECRET}"),
            Refusal("did not print an ExecCredential"),
        ),
        (
            none.clone(),
            credential(V1, json!({"token": SECRET})),
            Refusal("exec.apiVersion asks for"),
        ),
        (none.clone(), status(json!({})), Refusal("needs a token")),
        (
            none.clone(),
            status(json!({"token": token, "clientCertificateData": certificate})),
            Refusal("both a certificate and a key"),
        ),
        (
            json!({"apiVersion": V1}),
            good.clone(),
            Refusal("exec.interactiveMode must be"),
        ),
        (
            json!({"apiVersion": "client.authentication.k8s.io/v1alpha1"}),
            good.clone(),
            Refusal("exec.apiVersion must be"),
        ),
        (
            json!({"interactiveMode": "Always"}),
            good.clone(),
            Refusal("not a terminal"),
        ),
        (
            json!({"args": ["-c", "echo Please log in >&2; exit 3"]}),
            good.clone(),
            Refusal("Please log in"),
        ),
        (
            json!({"command": "no-such-plugin", "installHint": "Get it from your cloud."}),
            good.clone(),
            Refusal("plugin no-such-plugin: it is not installed\n\nGet it from your cloud."),
        ),
    ] {
        let user = script("cat output", fields.clone());
        let case = Case::of(&cluster, config(&cluster, json!({}), user))
            .file("output", &output)
            .file(".kube/bin/plugin", "#!/bin/sh\ncat output");
        case.expect(&format!("{fields} printing {output}"), expected)
            .await;
    }
}

#[tokio::test]
async fn a_plugin_is_told_what_kubectl_tells_it() {
    let cluster = Cluster::shared().await;
    let extension =
        json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}});
    let fields = json!({"tls-server-name": "localhost", "extensions": [extension]});
    for (fields, wants_cluster) in [(fields.clone(), false), (fields, true), (json!({}), true)] {
        let note = r#"echo "[$KUBERNETES_EXEC_INFO, \"$A\"]" > told; cat output"#;
        let exec =
            json!({"provideClusterInfo": wants_cluster, "env": [{"name": "A", "value": "b"}]});
        let case = Case::of(&cluster, config(&cluster, fields, script(note, exec)))
            .file("output", credential(V1BETA1, admin(&cluster)));
        case.ask_kubectl().await.ok();
        let by_kubectl = yaml(&case.home.join("told"));
        fs::remove_file(case.home.join("told")).unwrap();
        case.ask_nsmux().await.ok();
        assert_eq!(yaml(&case.home.join("told")), by_kubectl);
    }
}

#[tokio::test]
async fn a_device_code_shows_at_once_and_piped_input_goes_to_the_command() {
    let cluster = Cluster::shared().await;
    let waits =
        "cat > /dev/null; echo Enter ABCD >&2; until cat output 2> /dev/null; do sleep 0.05; done";
    let case = Case::of(
        &cluster,
        config(&cluster, json!({}), script(waits, json!({}))),
    );
    let nsmux = Process::spawn_with_input(case.nsmux().arg("cat"), "piped");
    nsmux.printed("Enter ABCD").await;
    replace(
        &case.home.join("output"),
        credential(V1BETA1, admin(&cluster)),
    );
    assert_eq!(nsmux.output().await.ok(), "piped");
}

#[tokio::test]
async fn a_token_is_used_until_its_end_and_no_longer() {
    let tenant = Tenant::new().await;
    let next = tenant.account.new_token().await;
    let first = credential_id(&tenant.account.client()).await;
    let lasting = |token: &str, seconds| {
        let end = Timestamp::now() + SignedDuration::from_secs(seconds);
        credential(
            V1BETA1,
            json!({"token": token, "expirationTimestamp": end.to_string()}),
        )
    };
    for seconds in [55, 1] {
        let output = file("output", lasting(&tenant.account.token, seconds));
        let runs = output.with_file_name("runs");
        let note = format!("echo >> {}; cat {}", runs.display(), output.display());
        let kubeconfig = tenant.kubeconfig_as(script(&note, json!({})));
        let nsmux = tenant.nsmux_on(kubeconfig).start().await;
        let client = nsmux.client();
        replace(&output, lasting(&next, 3600));
        if seconds == 1 {
            until("the next token", async || {
                credential_id(&client).await != first
            })
            .await;
        } else {
            for _ in 0..10 {
                assert_eq!(credential_id(&client).await, first);
            }
            assert_eq!(lines(&runs), 1);
        }
    }
}

#[tokio::test]
async fn a_plugin_that_comes_to_give_another_users_token_or_to_be_forbidden_fails_requests() {
    let tenant = Tenant::new().await;
    let brief = |token: &str| {
        let status = json!({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"});
        credential(V1BETA1, status)
    };
    let (output, kuberc) = (
        file("output", brief(&tenant.account.token)),
        file("kuberc", ""),
    );
    let kubeconfig = tenant.kubeconfig_as(script(&format!("cat {}", output.display()), json!({})));
    let nsmux = tenant.nsmux_on(kubeconfig).env("KUBERC", &kuberc);
    let nsmux = nsmux.start().await;
    let other = brief(&tenant.cluster.account().await.token);
    for (path, text, words) in [
        (&output, other.as_str(), "restart nsmux to follow it"),
        (
            &kuberc,
            "credentialPluginPolicy: DenyAll",
            "credentialPluginPolicy is DenyAll",
        ),
    ] {
        replace(path, text);
        until(words, async || {
            let reply = review(&nsmux.client()).await;
            let is_refused = reply.status == 503;
            assert!(
                is_refused || reply.text().contains(&tenant.account.user()),
                "{reply:?}"
            );
            is_refused && reply.message().contains(words)
        })
        .await;
    }
}

#[tokio::test]
async fn a_certificate_that_expires_or_is_refused_in_the_handshake_is_replaced() {
    let cluster = Cluster::shared().await;
    let [trusted, other] = [(); 2].map(|()| {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap()
    });
    let issue = |issuer: &CertifiedIssuer<KeyPair>, seconds| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.not_after = time::OffsetDateTime::now_utc() + time::Duration::seconds(seconds);
        let pem = params.signed_by(&key, issuer).unwrap().pem();
        credential(
            V1BETA1,
            json!({"clientCertificateData": pem, "clientKeyData": key.serialize_pem()}),
        )
    };
    let mut roots = RootCertStore::empty();
    roots.add(trusted.der().clone()).unwrap();
    let (provider, pki) = (Arc::new(crypto()), cluster.pki());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let front_end = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(pki.cert_pem.as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(pki.key_pem.as_bytes()).unwrap(),
        );
    let (url, _server) = serve(front_end.unwrap(), |_| Response::new("{}".into())).await;

    for (issuer, seconds) in [(&trusted, 2), (&other, 3600)] {
        let output = file("output", issue(issuer, seconds));
        let runs = output.with_file_name("runs");
        let note = format!("cat {}; echo >> {}", output.display(), runs.display());
        let kubeconfig = cluster.kubeconfig(&url, script(&note, json!({})), "default");
        let nsmux = Nsmux::builder(kubeconfig).spawn();
        nsmux.logged("serving").await;
        replace(&output, issue(&trusted, 3600));
        let client = nsmux.client();
        until("a new certificate", async || {
            client.answers("/version").await && lines(&runs) > 1
        })
        .await;
    }
}
