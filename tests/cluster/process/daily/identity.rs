//! A write reaches the cluster, the user and the namespace that it would reach without nsmux.

use super::*;

const WHOAMI: &str = "auth whoami -o=jsonpath={..username}";

#[tokio::test]
async fn no_name_in_the_users_kubeconfig_gets_another_meaning() {
    let person = Person::new().await;
    let others = "for name in default nsmux; do
        kubectl config set-cluster $name --server=https://k3s.invalid
        kubectl config set-credentials $name --token=other
        kubectl config set-context $name --cluster=$name --user=$name
    done";
    person.shell(others).await.ok();
    for flag in ["context", "cluster", "user"] {
        for name in ["default", "nsmux"] {
            let line =
                format!("nsmux run --namespaces $a -- kubectl --{flag} {name} delete configmap a");
            person.fails(&line, name).await;
        }
    }
    person.shell("kubectl get configmap a").await.ok();

    let contexts = "--namespaces $a -- kubectl config get-contexts -o name";
    let renamed = ["nsmux:default", "nsmux:nsmux", "test"];
    assert_eq!(
        person.lines(&format!("nsmux run {contexts}")).await,
        renamed
    );
    let elsewhere = person.account.kubeconfig();
    let line = format!("nsmux run --kubeconfig {} {contexts}", elsewhere.display());
    assert_eq!(person.lines(&line).await, renamed);
    let as_another = person
        .lines(&format!("nsmux run --user default {contexts}"))
        .await;
    assert_eq!(as_another, ["nsmux:default", "nsmux:nsmux", "nsmux:test"]);
    let line = format!("nsmux run --namespaces $a -- kubectl --context nsmux:default {NAMES}");
    assert_eq!(person.lines(&line).await, ["a"]);
}

#[tokio::test]
async fn kubectls_flags_for_the_cluster_and_the_user_apply_upstream() {
    let person = Person::new().await;
    let (cluster, [_, _, _, z]) = (&person.cluster, &person.namespaces);
    let other = cluster.account().await;
    other.grant(&[z], &[CONFIGMAPS], READ).await;
    let (certificate, key) = cluster.pki().client_certificate(&other.user(), &[]);
    fs::write(person.home.join("ro.crt"), certificate).unwrap();
    fs::write(person.home.join("ro.key"), key).unwrap();
    let (token, admin, user) = (&other.token, cluster.admin_token(), other.user());
    let (server, closed) = (cluster.url(), Port::reserve());
    let entries = format!(
        "kubectl config set-credentials reader --token={token}; kubectl config set-credentials admin --token={admin}
        kubectl config set-cluster closed --server=https://{}",
        closed.address()
    );
    person.shell(&entries).await.ok();

    let with_certificate = "--client-certificate ro.crt --client-key ro.key";
    for flags in [
        with_certificate.into(),
        format!("--token {token}"),
        "--user reader".into(),
        format!("--user=admin --as {user}"),
        format!("--cluster closed -s {server} --insecure-skip-tls-verify --user reader"),
    ] {
        let through = |line: &str| format!("kubectl nsmux --namespaces $z {line} {flags}");
        assert_eq!(person.shell(&through(WHOAMI)).await.ok(), user, "{flags}");
        assert_eq!(person.lines(&through(NAMES)).await, ["z"], "{flags}");
        person.fails(&through("delete configmap a"), &user).await;
    }
    person
        .fails(
            "kubectl nsmux delete configmap a --cluster closed",
            "refused",
        )
        .await;
    // Here the flags are kubectl's own, and nsmux cannot pass a certificate on.
    let line = format!("nsmux run -- kubectl delete configmap a {with_certificate}");
    person
        .fails(&line, "give --client-certificate and --client-key to nsmux")
        .await;
    person.shell("kubectl get configmap a").await.ok();

    let subject = "create rolebinding r --role r --user reader --dry-run=client -o=jsonpath={.subjects..name}";
    assert_eq!(
        person.lines(&format!("kubectl nsmux {subject}")).await,
        ["reader"]
    );
}

#[tokio::test]
async fn a_write_to_the_temporary_kubeconfig_is_carried_back_or_fails() {
    let person = Person::new().await;
    // It outlasts nsmux's next look at the file, which a changed set brings about.
    let kubens = r#"nsmux use $a > /dev/null; real=$HOME/.kube/config kubectl nsmux -- sh -c '
        kubectl config set-context --current --namespace=$b && nsmux use --kubeconfig $real $a,$c &&
        until kubectl get configmaps -A | grep -q $c; do :; done; kubectl get configmaps -o name' | tail -1"#;
    assert_eq!(person.lines(kubens).await, ["configmap/b"]);
    assert_eq!(
        person.lines("kubectl get configmaps -o name").await,
        ["configmap/b"]
    );

    let before = yaml(&person.home.join(".kube/config"));
    for change in [
        "kubectl config use-context nsmux",
        "kubectl config set-credentials new --token=secret",
        "kubectl config set-context default --namespace=$c",
        "sh -c 'echo > $KUBECONFIG'",
    ] {
        person
            .fails(&format!("nsmux run -- {change}"), "that change is lost")
            .await;
    }
    assert_eq!(yaml(&person.home.join(".kube/config")), before);
}

#[tokio::test]
async fn nsmuxs_own_commands_fail_inside_run() {
    let person = Person::new().await;
    for command in [
        "use $b",
        "use --forget",
        "namespaces",
        "check",
        "check --resources cm",
    ] {
        let line =
            format!("NSMUX_KUBECONFIG=.kube/config nsmux run --namespaces $a -- nsmux {command}");
        person.fails(&line, "inside `nsmux run`").await;
    }
    assert!(!person.home.join(".config/nsmux/contexts.yaml").exists());
}
