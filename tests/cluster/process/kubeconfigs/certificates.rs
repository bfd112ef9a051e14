//! What Go's TLS trusts and presents. One API server serves every certificate, each by its name.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
};

use super::*;

type Issued = CertifiedIssuer<'static, KeyPair>;
type Change = fn(&mut CertificateParams);

const AS_IT_IS: Change = |_| {};
const CA: Change = |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
const EXPIRED: Change = |it| it.not_after = date_time_ymd(2001, 1, 1);
const NOT_YET: Change = |it| it.not_before = date_time_ymd(2999, 1, 1);
const FOR_CLIENTS: Change = |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
const OTHER_NAME: Change = |it| it.subject_alt_names.clear();
const NOT_FOR_SIGNING: Change = |it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature];
const NO_INTERMEDIATES: Change = |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
const OTHER_DOMAIN: Change = |it| {
    it.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("other.invalid".into())],
        excluded_subtrees: Vec::new(),
    });
};

fn issue(name: &str, changes: &[Change], issuer: Option<&Issued>) -> Issued {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    changes.iter().for_each(|change| change(&mut params));
    let key = KeyPair::generate().unwrap();
    match issuer {
        Some(issuer) => Issued::signed_by(params, key, issuer).unwrap(),
        None => Issued::self_signed(params, key).unwrap(),
    }
}

/// A server's chain and key, and what its clients trust.
struct Served {
    chain: String,
    key: String,
    trusted: String,
}

/// From the root down to the server's certificate, of which the one at `trusted` is trusted.
fn chain(name: &str, links: &[&[Change]], trusted: usize) -> Served {
    let mut issued: Vec<Issued> = Vec::new();
    for (depth, changes) in links.iter().enumerate() {
        let ca_name = format!("ca{depth}.invalid");
        let name = if depth + 1 == links.len() {
            name
        } else {
            &ca_name
        };
        issued.push(issue(name, changes, issued.last()));
    }
    let sent = issued.iter().skip(1.min(links.len() - 1)).rev();
    Served {
        chain: sent.map(Issued::pem).collect(),
        key: issued.last().unwrap().key().serialize_pem(),
        trusted: issued[trusted].pem(),
    }
}

async fn openssl(folder: &Path, commands: &[String]) {
    for command in commands {
        let mut openssl = Command::new("openssl");
        run(openssl.args(command.split(' ')).current_dir(folder))
            .await
            .ok();
    }
}

fn new_key(kind: &str, file: &str) -> String {
    match kind {
        "rsa" => format!("genrsa -out {file} 2048"),
        // This puts an EC PARAMETERS block before the key.
        curve => format!("ecparam -genkey -name {curve} -out {file}"),
    }
}

/// For the algorithms that rcgen lacks.
async fn signed_with(name: &str, ca_key: &str, digest: &str, key: &str) -> Served {
    let folder = scratch();
    fs::write(folder.join("names"), format!("subjectAltName=DNS:{name}")).unwrap();
    let commands = [
        new_key(ca_key, "ca.key"),
        format!("req -x509 -key ca.key -{digest} -subj /CN=ca -out ca.crt"),
        new_key(key, "key"),
        "req -new -key key -subj /CN=server -out csr".into(),
        format!(
            "x509 -req -in csr -CA ca.crt -CAkey ca.key -set_serial 2 -{digest} -extfile names -out crt"
        ),
    ];
    openssl(&folder, &commands).await;
    let [chain, key, trusted] =
        ["crt", "key", "ca.crt"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    Served {
        chain,
        key,
        trusted,
    }
}

async fn server_cases() -> Vec<(String, Served, Expect<'static>)> {
    let good = User("admin");
    let (expired, misnamed) = (Refusal("expired"), Refusal("not valid for name"));
    let chains: [(&str, &[&[Change]], usize, Expect); 23] = [
        ("plain", &[&[CA], &[AS_IT_IS]], 0, good),
        ("intermediate", &[&[CA], &[CA], &[]], 0, good),
        ("trusted-intermediate", &[&[CA], &[CA], &[]], 1, good),
        ("self-signed", &[&[]], 0, good),
        ("self-signed-ca", &[&[CA]], 0, good),
        ("pinned", &[&[CA], &[]], 1, good),
        ("pinned-says-ca", &[&[CA], &[CA]], 1, good),
        ("self-signed-expired", &[&[CA, EXPIRED]], 0, expired),
        (
            "self-signed-early",
            &[&[CA, NOT_YET]],
            0,
            Refusal("not valid yet"),
        ),
        ("self-signed-misnamed", &[&[CA, OTHER_NAME]], 0, misnamed),
        (
            "self-signed-for-clients",
            &[&[CA, FOR_CLIENTS]],
            0,
            Refusal("not meant for servers"),
        ),
        ("says-ca-expired", &[&[CA], &[CA, EXPIRED]], 0, expired),
        ("pinned-misnamed", &[&[CA], &[CA, OTHER_NAME]], 1, misnamed),
        (
            "says-ca-for-clients",
            &[&[CA], &[CA, FOR_CLIENTS]],
            0,
            Refusal("not meant for servers"),
        ),
        (
            "constrained",
            &[&[CA, OTHER_DOMAIN], &[]],
            0,
            Refusal("NameConstraint"),
        ),
        ("expired", &[&[CA], &[EXPIRED]], 0, expired),
        ("common-name-only", &[&[CA], &[OTHER_NAME]], 0, misnamed),
        (
            "expired-root",
            &[&[CA, EXPIRED], &[]],
            0,
            Refusal("the CA's certificate has expired"),
        ),
        ("root-is-no-ca", &[&[], &[]], 0, Refusal("may not sign")),
        (
            "root-may-not-sign",
            &[&[CA, NOT_FOR_SIGNING], &[]],
            0,
            Refusal("may not sign"),
        ),
        (
            "root-for-clients",
            &[&[CA, FOR_CLIENTS], &[]],
            0,
            Refusal("not meant for servers"),
        ),
        (
            "path-too-long",
            &[&[NO_INTERMEDIATES], &[CA], &[]],
            0,
            Refusal("allows fewer intermediates"),
        ),
        (
            "intermediate-may-not-sign",
            &[&[CA], &[CA, NOT_FOR_SIGNING], &[]],
            0,
            Refusal("may not sign"),
        ),
    ];
    let mut cases = Vec::new();
    for (name, links, trusted, expected) in chains {
        let name = format!("{name}.invalid");
        cases.push((name.clone(), chain(&name, links, trusted), expected));
    }
    for (ca_key, digest, key, expected) in [
        ("prime256v1", "sha512", "prime256v1", good),
        ("secp384r1", "sha512", "rsa", good),
        ("secp521r1", "sha256", "secp384r1", good),
        ("secp521r1", "sha384", "prime256v1", good),
        ("secp521r1", "sha512", "secp521r1", good),
        ("rsa", "sha512", "prime256v1", good),
        (
            "prime256v1",
            "sha1",
            "prime256v1",
            Refusal("algorithm is weak or unknown"),
        ),
    ] {
        let name = format!("{ca_key}-{digest}.invalid");
        cases.push((
            name.clone(),
            signed_with(&name, ca_key, digest, key).await,
            expected,
        ));
    }
    // Each is signed by a CA with the trusted one's name, and another key.
    let (bad, name) = (Refusal("BadSignature"), |kind: &str| {
        format!("forged-{kind}.invalid")
    });
    for (kind, links, expected) in [
        ("plain", &[&[CA][..], &[]][..], bad),
        ("self-signed", &[&[CA]], Refusal("must be trusted directly")),
    ] {
        let [mut served, real] = [(); 2].map(|()| chain(&name(kind), links, 0));
        served.trusted = real.trusted;
        cases.push((name(kind), served, expected));
    }
    for curve in ["prime256v1", "secp384r1", "secp521r1"] {
        let mut served = signed_with(&name(curve), curve, "sha512", curve).await;
        served.trusted = signed_with("real", curve, "sha512", curve).await.trusted;
        cases.push((name(curve), served, bad));
    }
    cases
}

#[tokio::test]
async fn certificates_are_taken_and_refused_as_by_go() {
    let cases = server_cases().await;
    let serving = cases.iter().map(|(name, served, _)| {
        let (chain, key) = (file("crt", &served.chain), file("key", &served.key));
        format!(
            "--tls-sni-cert-key={},{}:{name}",
            chain.display(),
            key.display()
        )
    });
    let (clients, client_ca) = (scratch(), issue("clients.invalid", &[CA], None));
    fs::write(clients.join("ca.crt"), client_ca.pem()).unwrap();
    fs::write(clients.join("ca.key"), client_ca.key().serialize_pem()).unwrap();
    let client_ca = format!("--client-ca-file={}", clients.join("ca.crt").display());
    let cluster = Cluster::start(Options {
        api_server_args: serving.chain([client_ca]).collect(),
        ..Options::default()
    })
    .await;
    let case = |fields: Value| Case::of(&cluster, config(&cluster, fields, admin(&cluster)));

    for (name, served, expected) in &cases {
        let trusted = base64(&served.trusted);
        let fields = json!({"tls-server-name": name, "certificate-authority-data": trusted});
        case(fields).expect(name, *expected).await;
    }

    let ca = &cluster.pki().ca_pem;
    let damaged = "-----BEGIN CERTIFICATE-----\neA==\n-----END CERTIFICATE-----\n";
    let expired = issue("old.invalid", &[CA, EXPIRED], None).pem();
    let bundle = base64(format!("a remark\n{damaged}{expired}{ca}").replace('\n', "\r\n"));
    for (fields, expected) in [
        (json!({"certificate-authority-data": bundle}), User("admin")),
        (
            json!({"certificate-authority-data": base64(damaged)}),
            Refusal("no PEM certificate"),
        ),
        (
            json!({"certificate-authority-data": null}),
            Refusal("certificate"),
        ),
        (
            json!({"certificate-authority": cluster.pki().ca_file}),
            Refusal("remove one"),
        ),
        (
            json!({"insecure-skip-tls-verify": true}),
            Refusal("remove one"),
        ),
        (
            json!({"certificate-authority-data": "", "insecure-skip-tls-verify": true,
                "tls-server-name": "expired.invalid"}),
            User("admin"),
        ),
    ] {
        case(fields.clone())
            .expect(&fields.to_string(), expected)
            .await;
    }
    if cfg!(target_os = "linux") {
        let system = case(json!({"certificate-authority-data": null}));
        let system = system.env("SSL_CERT_FILE", cluster.pki().ca_file.display());
        system.expect("the system's roots", User("admin")).await;
    }

    // Without extensions, OpenSSL before 3.2 writes X.509 version 1.
    for kind in ["rsa", "prime256v1", "secp384r1", "secp521r1"] {
        let commands = [
            new_key(kind, "key"),
            new_key(kind, "wrong"),
            "pkcs8 -topk8 -nocrypt -in key -out pkcs8".into(),
            format!("pkcs8 -topk8 -passout pass:{SECRET} -in key -out encrypted"),
            "req -new -key key -subj /CN=carol -out csr".into(),
            "x509 -req -in csr -CA ca.crt -CAkey ca.key -set_serial 2 -out crt".into(),
        ];
        openssl(&clients, &commands).await;
        for (key, expected) in [
            ("key", User("carol")),
            ("pkcs8", User("carol")),
            (
                "wrong",
                Refusal("does not belong to the client certificate"),
            ),
            ("encrypted", Refusal("no unencrypted PEM private key")),
        ] {
            let user =
                json!({"client-certificate": clients.join("crt"), "client-key": clients.join(key)});
            let case = Case::of(&cluster, config(&cluster, json!({}), user));
            case.expect(&format!("{kind} {key}"), expected).await;
        }
    }
}
