//! A person's day: `namespaces`, `use`, `check` and `kubectl nsmux`.

use std::{os::unix::fs::symlink, process::Command, sync::Arc};

use super::*;
use crate::support::hop::{Fault, Requests};

/// Someone with a ConfigMap in each of four namespaces. They may write in `a`, read in `b` and
/// `c`, and do nothing in `z`. Their kubeconfig has contexts for `a`, `b` and `z`.
struct Person {
    cluster: Cluster,
    account: Account,
    namespaces: [String; 4],
    home: PathBuf,
}

impl Person {
    async fn new() -> Self {
        let cluster = Cluster::shared().await;
        let namespaces = cluster.namespaces(["a", "b", "c", "z"]).await;
        let account = cluster.account().await;
        account.grant(&namespaces[..1], &[CONFIGMAPS], ALL).await;
        account.grant(&namespaces[1..3], &[CONFIGMAPS], READ).await;
        for (namespace, name) in namespaces.iter().zip(["a", "b", "c", "z"]) {
            cluster
                .admin()
                .create(CONFIGMAPS, namespace, named(name))
                .await;
        }
        let home = scratch();
        for folder in [".kube", "bin"] {
            fs::create_dir(home.join(folder)).unwrap();
        }
        symlink(&cluster.assets().kubectl, home.join("bin/kubectl")).unwrap();
        for name in ["nsmux", "kubectl-nsmux", "kubectl_complete-nsmux"] {
            symlink(Nsmux::binary(), home.join("bin").join(name)).unwrap();
        }
        let person = Self {
            cluster,
            account,
            namespaces,
            home,
        };
        person.aim_at(person.cluster.address());
        person
    }

    fn aim_at(&self, server: SocketAddr) {
        let mut config = yaml(&self.account.kubeconfig_via(server));
        let [a, b, _, z] = &self.namespaces;
        let context = |(name, namespace)| json!({"name": name, "context": {"cluster": "test", "user": "test", "namespace": namespace}});
        config["contexts"] =
            Vec::from([("test", a), ("other", b), ("closed", z)].map(context)).into();
        fs::write(self.home.join(".kube/config"), config.to_string()).unwrap();
    }

    /// Runs a shell's command line, in which `$a` and so on are the namespaces.
    async fn shell(&self, line: &str) -> Output {
        let path = format!(
            "{}/bin:{}",
            self.home.display(),
            std::env::var("PATH").unwrap()
        );
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).current_dir(&self.home).env_clear();
        shell.env("HOME", &self.home).env("PATH", path);
        run(shell.envs(["a", "b", "c", "z"].into_iter().zip(&self.namespaces))).await
    }

    /// Its output with single spaces, and with the namespaces by their short names.
    async fn lines(&self, line: &str) -> Vec<String> {
        let prefix = self.namespaces[0].strip_suffix('a').unwrap();
        let output = self.shell(line).await.ok().replace(prefix, "");
        let lines = output
            .lines()
            .filter(|line| !line.contains("marker.example.com"));
        Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    }

    /// Each namespace that `nsmux namespaces` shows, with how it was found, and if that is all.
    async fn found(&self) -> (Vec<String>, bool) {
        let answer = self
            .lines("nsmux namespaces -o json | tr -d '\n' | sed s/marker.example/m/g")
            .await;
        let answer: Value = serde_json::from_str(&answer[0]).unwrap();
        assert_eq!(answer["user"], self.account.user());
        let describe =
            |place: &Value| format!("{} {}", place["name"], place["foundBy"]).replace('"', "");
        let found = answer["namespaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe);
        (found.collect(), answer["complete"] == true)
    }
}

const NAMES: &str = "get configmaps -A -o=jsonpath={..metadata.name}";

#[tokio::test]
async fn namespaces_shows_where_one_can_work_and_how_each_was_found() {
    let person = Person::new().await;
    let output = person.shell("nsmux namespaces").await;
    assert!(
        output.stderr.contains("this may be incomplete"),
        "{output:?}"
    );
    let rows: Vec<_> = output.stdout.lines().collect();
    assert!(
        rows[1].contains("context    read and write configmaps"),
        "{output:?}"
    );
    assert!(rows[2].contains("context    read configmaps"), "{output:?}");
    assert_eq!(rows.len(), 3);

    person.shell("nsmux use --context other $c").await.ok();
    let (found, is_complete) = person.found().await;
    assert_eq!(found, ["a [context]", "b [context]", "c [remembered]"]);
    assert!(!is_complete);

    person.account.grant_cluster(&[NAMESPACES], &["list"]).await;
    let (found, is_complete) = person.found().await;
    assert_eq!(
        found,
        [
            "a [namespaces,context]",
            "b [namespaces,context]",
            "c [namespaces,remembered]"
        ]
    );
    assert!(is_complete);

    person.account.grant_cluster(&[SECRETS], &["list"]).await;
    let (found, _) = person.found().await;
    assert!(
        found.contains(&"z [namespaces,context]".into()),
        "{found:?}"
    );
}

#[tokio::test]
async fn openshifts_projects_and_an_authorizer_that_lists_no_rules_are_taken_into_account() {
    let person = Person::new().await;
    let hop = Hop::start(&person.cluster).await;
    person.aim_at(hop.address());
    let at = |end: &'static str| Requests::all().that(end, move |seen| seen.path().ends_with(end));
    let c = person.namespaces[2].clone();
    let _projects = [
        Fault::RewriteTarget(Arc::new(|_| "/api".into())),
        Fault::RewriteReply(Arc::new(move |reply| {
            *reply = json!({"items": [{"metadata": {"name": c}}]})
        })),
    ]
    .map(|fault| hop.on(at("project.openshift.io/v1/projects"), fault));
    let (found, is_complete) = person.found().await;
    assert_eq!(found, ["a [context]", "b [context]", "c [projects]"]);
    assert!(is_complete);

    person
        .account
        .grant(&person.namespaces[1..2], &[PODS], READ)
        .await;
    let silent =
        |reply: &mut Value| reply["status"] = json!({"incomplete": true, "resourceRules": null});
    let _webhook = hop.on(
        at("selfsubjectrulesreviews"),
        Fault::RewriteReply(Arc::new(silent)),
    );
    assert_eq!(person.found().await, (vec!["b [context]".into()], false));
}

#[tokio::test]
async fn a_discovered_set_follows_grants_and_revocations() {
    let person = Person::new().await;
    let [_, b, _, z] = &person.namespaces;
    let nsmux = Nsmux::builder(person.home.join(".kube/config"));
    let nsmux = nsmux.args(["--discover-namespaces"]).start().await;
    let list = nsmux.client().list(&CONFIGMAPS.all()).await;
    assert_eq!(keys(&list).len(), 2);
    let path = format!("{}?watch=1&resourceVersion={}", CONFIGMAPS.all(), rv(&list));
    let mut watch = nsmux.client().watch(&path).await;

    person.account.grant(&[z], &[CONFIGMAPS], READ).await;
    person.account.revoke(b).await;
    let mut changes = Vec::new();
    for _ in 0..2 {
        let event = watch.next_change().await;
        changes.push(format!(
            "{} {}",
            event.kind,
            event.object["metadata"]["name"].as_str().unwrap()
        ));
    }
    changes.sort();
    assert_eq!(changes, ["ADDED z", "DELETED b"]);
}

#[tokio::test]
async fn a_remembered_set_ranks_just_above_the_contexts_namespace() {
    let person = Person::new().await;
    let get = async |before: &str, flags: &str| {
        let output = person
            .shell(&format!("{before} nsmux run {flags} -- kubectl {NAMES}"))
            .await;
        let warnings = output.stderr.matches("no namespaces were given").count();
        assert_eq!(output.stderr.lines().count(), warnings, "{output:?}");
        (output.ok(), warnings)
    };
    assert_eq!(get("", "").await, ("a".into(), 1));
    assert_eq!(
        person.lines("nsmux use \"$b, $c,\"").await,
        ["The context test uses b,c."]
    );
    assert_eq!(get("", "").await, ("b c".into(), 0));
    assert_eq!(get("", "--context other").await, ("b".into(), 1));
    assert_eq!(get("", "--namespaces $a").await, ("a".into(), 0));
    assert_eq!(get("WATCH_NAMESPACE=$c", "").await, ("c".into(), 0));

    // The same name on another server is another context, and needs no network.
    let closed = Port::reserve();
    person.aim_at(closed.address());
    assert_eq!(
        person.lines("nsmux use").await,
        ["No set is remembered for the context test."]
    );
    assert_eq!(
        person.lines("nsmux use $z").await,
        ["The context test uses z."]
    );
    person.aim_at(person.cluster.address());
    assert_eq!(
        person.lines("nsmux use").await,
        ["The context test uses b,c."]
    );
    person.shell("nsmux use --forget").await.ok();
    assert_eq!(get("", "").await, ("a".into(), 1));
}

#[tokio::test]
async fn use_loses_nothing_to_bad_names_a_newer_file_or_another_use() {
    let person = Person::new().await;
    let all = "for context in test other closed; do nsmux use --context $context $a & done; wait";
    person.shell(all).await.ok();
    let path = person.home.join(".config/nsmux/contexts.yaml");
    let saved = yaml(&path);
    assert_eq!(
        (
            &saved["version"],
            saved["contexts"].as_array().unwrap().len()
        ),
        (&json!(1), 3)
    );

    for (line, words) in [
        ("nsmux use Team-A", "did you mean team-a?"),
        ("nsmux use ,", "is empty"),
    ] {
        let output = person.shell(line).await;
        assert!(
            !output.status.success() && output.stderr.contains(words),
            "{output:?}"
        );
    }
    assert_eq!(yaml(&path), saved);

    fs::write(&path, "version: 2\n").unwrap();
    for line in ["nsmux use $b", "nsmux run -- true"] {
        let output = person.shell(line).await;
        assert!(
            !output.status.success() && output.stderr.contains("its version is 2"),
            "{output:?}"
        );
    }
    person.shell("nsmux run --namespaces $a -- true").await.ok();
    assert_eq!(fs::read_to_string(&path).unwrap(), "version: 2\n");
}

#[tokio::test]
async fn a_mistyped_namespace_is_pointed_out_where_that_can_be_known() {
    let person = Person::new().await;
    let [_, b, ..] = &person.namespaces;
    let remark = async |line: &str| person.shell(line).await.stderr;
    // It is as near to the contexts' namespaces, but has rights.
    assert_eq!(remark("nsmux use $c").await, "");
    let guess = format!("you have no rights in the namespace {b}b; did you mean {b}?");
    assert!(remark("nsmux use ${b}b").await.contains(&guess));
    person.shell("nsmux use --forget").await.ok();

    person.account.grant_cluster(&[NAMESPACES], &["list"]).await;
    let certain = format!("there is no namespace {b}b; did you mean {b}?");
    for line in [
        "nsmux check --namespaces ${b}b",
        "nsmux check --namespaces ${b}b --resources cm",
    ] {
        assert!(remark(line).await.contains(&certain), "{line}");
    }
    let nsmux = Nsmux::builder(person.account.kubeconfig());
    nsmux
        .namespaces(&[format!("{b}b")])
        .spawn()
        .logged(&certain)
        .await;
}

#[tokio::test]
async fn check_without_resources_shows_what_one_can_do_where() {
    let person = Person::new().await;
    let (heading, of_b) = ("NAMESPACE RESOURCE VERBS", "b configmaps get,list,watch");
    let of_a = "a configmaps create,delete,deletecollection,get,list,patch,update,watch";
    assert_eq!(person.lines("nsmux check").await, [heading, of_a, of_b]);
    let chosen = person.lines("nsmux check --namespaces $b,$z").await;
    assert_eq!(chosen, [heading, of_b, "z (nothing)"]);

    let rule = json!([{"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": ["web"], "verbs": ["get"]}]);
    person.account.grant_rules(&[""], rule).await;
    let everywhere = "(everywhere) deployments.apps/scale[web] get";
    assert_eq!(
        person.lines("kubectl nsmux check").await,
        [heading, everywhere, of_a, of_b]
    );
}

#[tokio::test]
async fn as_a_kubectl_plugin_it_needs_no_flags() {
    let person = Person::new().await;
    let get = async |flags: &str| {
        let output = person
            .shell(&format!("kubectl nsmux {NAMES} {flags}"))
            .await;
        let is_kubectls = |line: &str| line.starts_with("Warning:");
        assert!(output.stderr.lines().all(is_kubectls), "{output:?}");
        output.ok()
    };
    assert_eq!(get("").await, "a b");
    person.shell("kubectl nsmux use $a,$c,$z").await.ok();
    assert_eq!(get("").await, "a c");
    assert_eq!(get("--context other").await, "a b c");
    let listed = person.lines("kubectl nsmux get namespaces -o name").await;
    assert_eq!(listed, ["namespace/a", "namespace/c", "namespace/z"]);
    let other_program = "kubectl nsmux --context=other -- sh -c 'kubectl config current-context; grep -c Written $KUBECONFIG'";
    assert_eq!(person.lines(other_program).await, ["other", "1"]);

    // Neither the flag nor `config` is aimed at nsmux's own kubeconfig.
    person
        .shell("kubectl nsmux config use-context other && mv .kube/config moved")
        .await
        .ok();
    assert_eq!(get("--kubeconfig moved").await, "a b c");
    let failed = person
        .shell("kubectl nsmux get configmap absent --kubeconfig=moved")
        .await;
    assert_eq!(failed.status.code(), Some(1), "{failed:?}");
}

#[tokio::test]
async fn the_plugin_completes_as_kubectl_does() {
    let person = Person::new().await;
    for (typed, expected) in [
        ("u", &["use", "uncordon"][..]),
        ("get configmaps ''", &["a"]),
        ("--context other get configmaps ''", &["b"]),
        ("get configmaps -n ''", &["a", "b"]),
        ("get configmaps --context ''", &["closed", "other", "test"]),
    ] {
        let lines = person
            .lines(&format!("kubectl __complete nsmux {typed}"))
            .await;
        let mut offered: Vec<_> = lines
            .iter()
            .filter_map(|line| line.split(' ').next())
            .collect();
        assert_eq!(offered.pop(), Some(":4"), "{typed}");
        let mut expected = expected.to_vec();
        offered.sort();
        expected.sort();
        assert_eq!(offered, expected, "{typed}");
    }
}
