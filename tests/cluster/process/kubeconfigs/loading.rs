//! Finding, parsing and merging the files, and the fields of a user.

use super::*;

/// As kubectl writes it, but with the base64 wrapped.
fn block_yaml(cluster: &Cluster) -> String {
    let ca = base64(&cluster.pki().ca_pem).into_bytes();
    let lines = ca.chunks(76).map(|line| str::from_utf8(line).unwrap());
    format!(
        "apiVersion: v1
kind: Config
current-context: test
clusters:
- name: test
  cluster:
    server: {}
    certificate-authority-data: |
      {}
contexts:
- name: test
  context:
    cluster: test
    user: test
users:
- name: test
  user:
    token: {}
",
        cluster.url(),
        lines.collect::<Vec<_>>().join("\n      "),
        cluster.admin_token()
    )
}

#[tokio::test]
async fn files_are_parsed_as_kubectl_parses_them() {
    let cluster = Cluster::shared().await;
    let good = block_yaml(&cluster);
    let with = |old: &str, new: &str| {
        assert!(good.contains(old), "{old}");
        good.replacen(old, new, 1)
    };
    let before_users = |lines: &str| with("users:\n", &format!("{lines}\nusers:\n"));
    let admin = User("admin");
    for (what, text, expected) in [
        ("wrapped base64", good.clone(), admin),
        (
            "CRLF and a BOM",
            format!("\u{feff}{}", good.replace('\n', "\r\n")),
            admin,
        ),
        (
            "a repeated key",
            with("    token:", "    token: stale\n    token:"),
            admin,
        ),
        ("no type", with("apiVersion: v1\nkind: Config\n", ""), admin),
        (
            "a second document",
            format!("---\n{good}---\nusers: []\n"),
            admin,
        ),
        (
            "unknown fields",
            format!("{good}    color: red\npreferences:\nx: [1]\n"),
            admin,
        ),
        (
            "a context without a cluster",
            before_users("- name: x\n  context: {user: z}"),
            admin,
        ),
        ("an entry without content", before_users("- name: x"), admin),
        (
            "an entry without a name",
            before_users("- context: {}"),
            admin,
        ),
        (
            "an anchor and a merge",
            "base: &base {user: test}\n".to_owned() + &with("    user: test", "    <<: *base"),
            admin,
        ),
        (
            "a YAML 1.1 boolean",
            with(
                "    server:",
                "    insecure-skip-tls-verify: no\n    server:",
            ),
            admin,
        ),
        (
            "another kind",
            with("kind: Config", "kind: Secret"),
            Refusal("kind must be Config"),
        ),
        (
            "a name twice",
            before_users("- name: test"),
            Refusal("two contexts named \"test\""),
        ),
        (
            "a number for text",
            with("    user: test", "    user: test\n    namespace: 123"),
            Refusal("context \"test\": namespace must be text, so put it in quotes"),
        ),
        (
            "text for a boolean",
            with(
                "    server:",
                "    insecure-skip-tls-verify: 'false'\n    server:",
            ),
            Refusal("insecure-skip-tls-verify must be true or false"),
        ),
        (
            "text for a list",
            format!("{good}    as: x\n    as-groups: {SECRET}\n"),
            Refusal("user \"test\": as-groups must be a list"),
        ),
        (
            "folded base64",
            with("-data: |", "-data: >"),
            Refusal(".kube/config: cluster \"test\": certificate-authority-data is not base64"),
        ),
        (
            "broken YAML",
            format!("{good}    password: \"{SECRET}\n  x: ["),
            Refusal("malformed at line"),
        ),
        (
            "an unknown context",
            with("current-context: test", "current-context: gone"),
            Refusal("no context \"gone\""),
        ),
        (
            "an unknown user",
            with("    user: test", "    user: gone"),
            Refusal("names the user \"gone\""),
        ),
    ] {
        Case::of(&cluster, text).expect(what, expected).await;
    }
    let utf16 = "\u{feff}".encode_utf16().chain(good.encode_utf16());
    let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
    let case = Case::new(&cluster).file(".kube/config", utf16);
    case.expect("UTF-16", admin).await;
}

#[tokio::test]
async fn files_are_found_and_merged_as_kubectl_does() {
    let cluster = Cluster::shared().await;
    let other = cluster.account().await;
    let (other_name, ca) = (other.user(), &cluster.pki().ca_pem);
    let whole = config(&cluster, json!({}), admin(&cluster));
    let user = |user: Value| json!({"users": [{"name": "test", "user": user}]}).to_string();
    let relative =
        json!({"certificate-authority-data": "", "certificate-authority": "../pki/ca.crt"});
    let case = |list: &str| {
        Case::of(&cluster, "not: [read")
            .env("KUBECONFIG", list)
            .file("whole", whole.to_string())
            .file("empty", "")
            .file("comment", "# nothing\n")
            .file("broken", "users: [")
            .file("other", user(json!({"token": other.token})))
            .file("elsewhere", "current-context: gone")
            .file("users/config", user(json!({"tokenFile": "token"})))
            .file("users/token", format!("{}\n", other.token))
            .file(
                "clusters/config",
                config(&cluster, relative.clone(), admin(&cluster)).to_string(),
            )
            .file("pki/ca.crt", ca)
    };
    for (list, expected) in [
        ("absent::empty:comment:whole:whole:", User("admin")),
        ("whole:other:elsewhere", User("admin")),
        ("other:whole", User(&other_name)),
        ("users/config:clusters/config", User(&other_name)),
        ("elsewhere:whole", Refusal("no context \"gone\"")),
        (
            "whole:broken",
            Refusal("kubeconfig broken: it is malformed"),
        ),
    ] {
        case(list).expect(list, expected).await;
    }
    let explicit = case("other:whole").flag("--kubeconfig=whole");
    explicit.expect("a flag", User("admin")).await;
    let absent = case("whole").flag("--kubeconfig=absent");
    absent
        .expect("a missing file", Refusal("No such file"))
        .await;
    let chosen = case("elsewhere:whole").flag("--context=test");
    chosen.expect("a context", User("admin")).await;
    let unset = Case::of(&cluster, &whole).env("KUBECONFIG", "");
    unset.expect("an empty variable", User("admin")).await;

    // Paths start at the link's folder, not its target's.
    let linked = case("users/link:whole").file("target", user(json!({"tokenFile": "token"})));
    std::os::unix::fs::symlink("../target", linked.home.join("users/link")).unwrap();
    linked.expect("a symlink", User(&other_name)).await;
}

#[tokio::test]
async fn a_users_fields_rank_as_in_kubectl() {
    let cluster = Cluster::shared().await;
    let other = cluster.account().await;
    let (token, other_name) = (cluster.admin_token(), other.user());
    let token_file = file("token", &other.token);
    let (certificate, key) = cluster.pki().client_certificate("carol", &[]);
    let (certificate, key_file) = (base64(certificate), file("key", &key));
    let failing = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false"});
    let provider = |name: &str| json!({"name": name, "config": {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "x"}});
    let admin = User("admin");
    for (user, expected) in [
        (
            json!({"token": token, "username": "", "password": ""}),
            admin,
        ),
        (
            json!({"token": token, "tokenFile": "", "client-certificate": "", "client-key-data": "",
                "as": "", "as-groups": [], "as-user-extra": null, "exec": null, "auth-provider": null}),
            admin,
        ),
        (
            json!({"token": token, "tokenFile": token_file}),
            User(&other_name),
        ),
        (json!({"token": token, "tokenFile": "absent"}), admin),
        (json!({"token": token, "client-key": "absent"}), admin),
        (json!({"token": token, "exec": failing}), admin),
        (
            json!({"token": token, "auth-provider": provider("oidc")}),
            admin,
        ),
        (
            json!({"token": "", "client-certificate-data": certificate, "client-key": key_file, "exec": failing}),
            User("carol"),
        ),
        (
            json!({"token": token, "client-certificate-data": certificate, "client-key": key_file}),
            User("carol"),
        ),
        (
            json!({"token": token, "as": "érin", "as-uid": "7", "as-groups": ["a", "b"],
                "as-user-extra": {"example.com/a b%": ["1", "2"]}}),
            User("érin"),
        ),
        (
            json!({"token": token, "as-groups": ["a"]}),
            Refusal("need a user in as"),
        ),
        (
            json!({"token": token, "username": "x", "password": SECRET}),
            Refusal("both a token and a username"),
        ),
        (json!({"tokenFile": "absent"}), Refusal("the token file")),
        (
            json!({"client-certificate-data": certificate}),
            Refusal("no client-key"),
        ),
        (
            json!({"client-certificate-data": certificate, "client-key": key_file, "client-key-data": base64(&key)}),
            Refusal("both client-key and client-key-data"),
        ),
        (
            json!({"auth-provider": provider("gcp")}),
            Refusal("exec plugin"),
        ),
        (
            json!({"auth-provider": provider("oidc"), "exec": failing}),
            Refusal("both exec and auth-provider"),
        ),
    ] {
        let case = Case::of(&cluster, config(&cluster, json!({}), user.clone()));
        case.expect(&user.to_string(), expected).await;
    }
}
