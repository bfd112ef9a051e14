//! kubectl's flags for the connection and the identity.

use super::*;

/// The current context is the administrator's. The user `other` and the cluster `dead` have none.
fn two_of_each(cluster: &Cluster, other: &Account, user: Value) -> Value {
    let mut config = config(cluster, json!({}), user);
    let dead = json!({"server": "https://127.0.0.1:1", "tls-server-name": "dead.invalid"});
    let entries = [
        (
            "users",
            json!({"name": "other", "user": {"token": other.token}}),
        ),
        ("clusters", json!({"name": "dead", "cluster": dead})),
    ];
    for (list, entry) in entries {
        config[list].as_array_mut().unwrap().push(entry);
    }
    config
}

impl Case {
    fn flags(self, line: &str) -> Self {
        line.split(' ').fold(self, Self::flag)
    }
}

#[tokio::test]
async fn identity_flags_rank_as_in_kubectl() {
    let cluster = Cluster::shared().await;
    let other = cluster.account().await;
    let (other_name, token) = (other.user(), cluster.admin_token());
    let (certificate, key) = cluster.pki().client_certificate("carol", &[]);
    let by_token = format!("--token={}", other.token);
    let by_certificate = "--client-certificate crt --client-key key";
    let failing =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false"}});
    let impersonating = json!({"token": token, "as": "erin", "as-uid": "7", "as-groups": ["a"],
        "as-user-extra": {"k": ["1"]}});
    let (admin, other_user) = (admin(&cluster), User(&other_name));
    for (user, flags, expected) in [
        (&admin, "--user other", other_user),
        (&admin, "--user=gone --user=other", other_user),
        (&admin, "--user= --token= --as=", User("admin")),
        (&admin, "--user=gone", Refusal("it has no user \"gone\"")),
        (&admin, &by_token, other_user),
        (&admin, "--token -hunter2", Refusal("")),
        (&failing, &by_token, other_user),
        (&json!({"tokenFile": "../token"}), &by_token, User("admin")),
        (&admin, by_certificate, User("carol")),
        (&failing, by_certificate, User("carol")),
        (&admin, "--client-certificate=crt", Refusal("no client-key")),
        (
            &json!({"client-certificate": "../crt", "client-key": "../key"}),
            &by_token,
            User("carol"),
        ),
        (
            &admin,
            "--username=x --password=hunter2",
            Refusal("with the flags: it has both a token and a username"),
        ),
        (
            &admin,
            "--as=x --as-uid=1 --as-group=a,b --as-group=c",
            User("x"),
        ),
        (&admin, "--as-group=a", Refusal("need a user in as")),
        (&impersonating, "--as=x", User("x")),
        (&impersonating, "--as-group=b", User("erin")),
    ] {
        let case = Case::of(&cluster, two_of_each(&cluster, &other, user.clone()))
            .file("crt", &certificate)
            .file("key", &key)
            .file("token", token);
        case.flags(flags).expect(flags, expected).await;
    }
}

/// kubectl 1.34 cannot be the oracle for these.
#[tokio::test]
async fn the_flags_of_a_later_kubectl_apply_too() {
    let cluster = Cluster::shared().await;
    let user = json!({"token": cluster.admin_token(), "as": "erin",
        "as-user-extra": {"kept": ["1"], "replaced": ["2"]}});
    let case = Case::of(&cluster, config(&cluster, json!({}), user));
    let case = case.flags("--as-user-extra=replaced=a=b --as-user-extra=replaced=c");
    let info: Value = serde_json::from_str(&case.ask_nsmux().await.ok()).unwrap();
    assert_eq!(
        info["extra"],
        json!({"kept": ["1"], "replaced": ["a=b", "c"]})
    );

    let [embedded, given] = ["dave", "carol"].map(|it| cluster.pki().client_certificate(it, &[]));
    let user = json!({"client-certificate-data": base64(embedded.0), "client-key-data": base64(embedded.1)});
    let proxy = Relay::start(cluster.address(), Manner::HttpProxy).await;
    let case = Case::of(&cluster, config(&cluster, json!({}), user))
        .file("crt", given.0)
        .file("key", given.1)
        .flags("--client-certificate=crt --client-key=key")
        .flag(&format!("--proxy-url=http://{}", proxy.address));
    assert_eq!(user_in(&case.ask_nsmux().await).unwrap(), "carol");
    assert!(proxy.greetings().starts_with("CONNECT"));
}

#[tokio::test]
async fn connection_flags_rank_as_in_kubectl() {
    let cluster = Cluster::shared().await;
    let other = cluster.account().await;
    let whole = two_of_each(&cluster, &other, admin(&cluster));
    let live = whole["clusters"][0]["name"].as_str().unwrap();
    let changed = |pointer: &str, value: Value| {
        let mut config = whole.clone();
        *config.pointer_mut(pointer).unwrap() = value;
        config.to_string()
    };
    let dead = changed("/contexts/0/context/cluster", json!("dead"));
    let insecure = json!({"server": cluster.url(), "insecure-skip-tls-verify": true});
    let insecure = changed("/clusters/0/cluster", insecure);
    let no_current = changed("/current-context", json!(""));
    let (whole, server, admin) = (whole.to_string(), cluster.url(), User("admin"));
    let alone = format!(
        "-s {server} --certificate-authority=ca --token={}",
        cluster.admin_token()
    );
    let other_name = other.user();
    for (config, flags, expected) in [
        (&dead, format!("--cluster={live}"), admin),
        (
            &whole,
            "--cluster=gone".into(),
            Refusal("no cluster \"gone\""),
        ),
        (
            &dead,
            format!("--server={server} --certificate-authority=ca"),
            admin,
        ),
        (
            &dead,
            format!("-s{server} --insecure-skip-tls-verify"),
            admin,
        ),
        (&whole, "--tls-server-name=localhost".into(), admin),
        (
            &whole,
            "--tls-server-name=x.invalid".into(),
            Refusal("not valid for name"),
        ),
        (
            &whole,
            "--tls-server-name=x.invalid --insecure-skip-tls-verify".into(),
            admin,
        ),
        (
            &whole,
            "--certificate-authority=wrong".into(),
            Refusal("certificate"),
        ),
        (
            &whole,
            "--certificate-authority=ca --insecure-skip-tls-verify".into(),
            Refusal("remove one"),
        ),
        (&insecure, "--insecure-skip-tls-verify=false".into(), admin),
        (
            &insecure,
            "--certificate-authority=wrong".into(),
            Refusal("certificate"),
        ),
        (
            &no_current,
            format!("--cluster={live} --user=other"),
            User(&other_name),
        ),
        (&no_current, alone.clone(), admin),
    ] {
        let case = Case::of(&cluster, config)
            .file("ca", &cluster.pki().ca_pem)
            .file("wrong", Pki::new(&scratch()).ca_pem);
        case.flags(&flags).expect(&flags, expected).await;
    }
    let case = Case::new(&cluster).file("ca", &cluster.pki().ca_pem);
    case.flags(&alone).expect("no kubeconfig", admin).await;
}

#[tokio::test]
async fn the_flags_still_apply_when_the_kubeconfig_is_read_again() {
    let tenant = Tenant::new().await;
    let (cluster, mut account) = (&tenant.cluster, tenant.account.clone());
    let config = |account: &Account| two_of_each(cluster, account, admin(cluster)).to_string();
    let kubeconfig = file("kubeconfig", config(&account));
    let nsmux = tenant.nsmux_on(kubeconfig.clone()).args(["--user=other"]);
    let nsmux = nsmux.start().await;
    let first = credential_id(&nsmux.client()).await;

    account.token = account.new_token().await;
    replace(&kubeconfig, config(&account));
    nsmux.logged("took up new credentials").await;
    assert_ne!(credential_id(&nsmux.client()).await, first);
    assert_eq!(whoami(&nsmux.client()).await, account.user());
}

#[tokio::test]
async fn the_help_shows_no_secret_from_a_variable() {
    let mut help = Nsmux::command();
    for name in ["TOKEN", "PASSWORD", "SERVER", "PROXY_URL"] {
        help.env(format!("NSMUX_{name}"), SECRET);
    }
    let help = run(help.args(["run", "--help"])).await.ok();
    assert!(
        help.contains("NSMUX_TOKEN") && !help.contains(SECRET),
        "{help}"
    );
}
