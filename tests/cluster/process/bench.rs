//! `nsmux bench`, as a person who holds only Roles runs it.

use std::{os::unix::process::ExitStatusExt, process::Command};

use super::*;
use crate::support::hop::{Fault, Requests};

const RIGHTS: &[&str] = &["create", "patch", "delete", "list", "watch"];
const QUICK: [&str; 2] = ["--rate=20", "--writes=7"];
const ENDLESS: [&str; 2] = ["--watchers=1", "--writes=500"];
/// It looks like what another person's run has made.
const BYSTANDER: &str = "nsmux-bench-000000000000-direct";

struct Scene {
    cluster: Cluster,
    account: Account,
    namespaces: [String; 2],
    hop: Hop,
}

impl Scene {
    async fn new() -> Self {
        let cluster = Cluster::shared().await;
        let (account, namespaces) = (
            cluster.account().await,
            cluster.namespaces(["a", "b"]).await,
        );
        account.grant(&namespaces, &[CONFIGMAPS], RIGHTS).await;
        let labels = json!({"app.kubernetes.io/managed-by": "nsmux-bench"});
        let bystander = json!({"metadata": {"name": BYSTANDER, "labels": labels}});
        (cluster
            .admin()
            .create(CONFIGMAPS, &namespaces[0], bystander))
        .await;
        Self {
            hop: Hop::start(&cluster).await,
            cluster,
            account,
            namespaces,
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Nsmux::command();
        command
            .args(["bench", "--namespaces", &self.namespaces.join(",")])
            .args(arguments)
            .env(
                "KUBECONFIG",
                self.account.kubeconfig_via(self.hop.address()),
            );
        command
    }

    async fn start_writing(&self) -> Process {
        self.hop.forget();
        let bench = Process::spawn(&mut self.command(&ENDLESS));
        self.hop.until_seen(&with_method(Method::PATCH), 1).await;
        bench
    }

    /// The names of the ConfigMaps in both namespaces.
    async fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for namespace in &self.namespaces {
            let list = self
                .cluster
                .admin()
                .list(&CONFIGMAPS.within(namespace))
                .await;
            let name = |item: &Value| item["metadata"]["name"].as_str().unwrap().to_owned();
            names.extend(items(&list).iter().map(name));
        }
        names
    }
}

fn with_method(method: Method) -> Requests {
    Requests::writes(CONFIGMAPS).that("has the method", move |seen| seen.method == method)
}

#[tokio::test]
async fn it_times_every_event_at_every_watcher_and_writes_what_it_announced() {
    let scene = Scene::new().await;
    let mut command = scene.command(&["--watchers=30,1", "-o", "json"]);
    // Meant for `serve`, where it would need a ClusterRole.
    command.args(QUICK).env("NSMUX_ALL_NAMESPACES", "true");
    let output = run(&mut command).await;
    let said = output.stderr.clone();
    let report: Value = serde_json::from_str(&output.ok()).unwrap();

    assert_eq!(report["namespaces"], json!(scene.namespaces));
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 2);
    for (result, watchers) in results.iter().zip([1, 30]) {
        assert_eq!(result["watchers"], watchers);
        for (path, watches) in [("nsmux", 2), ("direct", 2 * watchers)] {
            let figures = &result[path];
            assert_eq!(figures["deliveries"], 7 * watchers, "{result}");
            assert_eq!(figures["watches"], watches);
            let [p50, p99] = ["p50Ms", "p99Ms"].map(|name| figures[name].as_f64().unwrap());
            assert!(0.0 < p50 && p50 <= p99, "{result}");
        }
    }
    let watches = scene.hop.seen(&Requests::watches(CONFIGMAPS));
    let of = |path: &str| watches.iter().filter(|it| it.target.contains(path)).count();
    assert_eq!((of("-merged"), of("-direct")), (2, 2 + 60));

    assert!(said.contains("patch them 40 times, 20 a second"), "{said}");
    assert!(said.contains("30 watching: 20 of 20 writes"), "{said}");
    let counts = [Method::POST, Method::PATCH, Method::DELETE].map(with_method);
    assert_eq!(
        counts.map(|requests| scene.hop.count(&requests)),
        [4, 40, 4]
    );
    for patch in scene.hop.seen(&with_method(Method::PATCH)) {
        assert!(said.contains(patch.path().rsplit('/').next().unwrap()));
    }
    assert_eq!(scene.names().await, [BYSTANDER]);
}

#[tokio::test]
async fn it_prints_a_table_for_a_thousand_watchers() {
    let scene = Scene::new().await;
    let mut command = scene.command(&["--watchers=1000", "--writes=1"]);
    let table = run(command.env("KUBECONFIG", scene.account.kubeconfig()))
        .await
        .ok();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines.len(), 2, "{table}");
    assert!(lines[0].starts_with("WATCHERS   NSMUX P50   DIRECT P50"));
    assert!(lines[1].starts_with("1000 ") && lines[1].ends_with("2 / 2000"));
    assert_eq!(scene.names().await, [BYSTANDER]);
}

#[tokio::test]
async fn a_signal_ends_it_only_after_its_objects_are_gone() {
    let scene = Scene::new().await;
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let bench = scene.start_writing().await;
        assert_eq!(scene.names().await.len(), 5);
        bench.signal(signal);
        let status = bench.exited().await;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        assert_eq!(code, Some(128 + signal as i32), "{}", bench.logs());
        assert_eq!(bench.stdout(), "");
        assert_eq!(scene.names().await, [BYSTANDER]);
    }
}

#[tokio::test]
async fn a_creation_that_is_under_way_at_ctrl_c_is_undone_too() {
    let scene = Scene::new().await;
    let creations = with_method(Method::POST);
    let held = scene.hop.on(creations.clone(), Fault::HoldRequest);
    let bench = Process::spawn(&mut scene.command(&ENDLESS));
    scene.hop.until_seen(&creations, 1).await;
    bench.signal(Signal::SIGINT);
    bench.printed("stopping").await;
    drop(held);
    assert_eq!(bench.exited().await.signal(), Some(Signal::SIGINT as i32));
    assert_eq!(scene.hop.seen(&creations).len(), 1);
    let deletions = scene.hop.seen(&with_method(Method::DELETE));
    assert_eq!(deletions[0].answered(), Some(200));
    assert_eq!(scene.names().await, [BYSTANDER]);
}

#[tokio::test]
async fn an_object_that_took_the_name_of_one_of_its_own_is_left_as_it_is() {
    let scene = Scene::new().await;
    let held = scene.hop.on(with_method(Method::PATCH), Fault::HoldRequest);
    let bench = scene.start_writing().await;
    let (admin, namespace) = (scene.cluster.admin(), &scene.namespaces[1]);
    let name = scene.names().await.pop().unwrap();
    admin.delete(CONFIGMAPS, namespace, &name).await;
    let theirs = admin.create(CONFIGMAPS, namespace, named(&name)).await;
    drop(held);

    let output = bench.output().await;
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains("cannot patch"), "{output:?}");
    assert_eq!(scene.names().await, [BYSTANDER, &name]);
    assert_eq!(
        admin.list(&CONFIGMAPS.object(namespace, &name)).await,
        theirs
    );
}

#[tokio::test]
async fn a_refused_creation_ends_it_and_the_earlier_ones_are_undone() {
    let scene = Scene::new().await;
    let second = with_method(Method::POST).within(&scene.namespaces[1]);
    let _quota = scene.hop.on(second, Fault::Answer(403));
    let output = run(&mut scene.command(&QUICK)).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains("cannot create"), "{output:?}");
    assert_eq!(scene.hop.count(&with_method(Method::DELETE)), 2);
    assert_eq!(scene.names().await, [BYSTANDER]);
}

#[tokio::test]
async fn what_it_cannot_delete_goes_with_the_command_that_it_prints() {
    let scene = Scene::new().await;
    let deletions = with_method(Method::DELETE).within(&scene.namespaces[1]);
    let refusing = scene.hop.on(deletions, Fault::Answer(403));
    let output = run(scene.command(&QUICK).arg("--watchers=1")).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.starts_with("WATCHERS"), "{output:?}");
    assert_eq!(scene.names().await.len(), 3);
    drop(refusing);

    let (_, advice) = output.stderr.split_once("what is left with: ").unwrap();
    let kubectl = kubectl(scene.account.kubeconfig(), [""; 0]);
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", advice])
        .envs(
            kubectl
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .env("PATH", Path::new(kubectl.get_program()).parent().unwrap());
    run(&mut shell).await.ok();
    assert_eq!(scene.names().await, [BYSTANDER]);
}

#[tokio::test]
async fn nothing_is_written_in_a_dry_run_without_a_right_or_after_a_bad_flag() {
    let scene = Scene::new().await;
    let dry = run(&mut scene.command(&["--dry-run"])).await;
    let plan = "patch them 424 times, 5 a second, while up to 2002 watches are open";
    assert!(dry.stderr.contains(plan), "{dry:?}");
    assert_eq!(dry.ok(), "");

    let [other] = scene.cluster.namespaces(["c"]).await;
    let no_delete = ["create", "patch", "list", "watch"];
    (scene.account.grant(&[&other], &[CONFIGMAPS], &no_delete)).await;
    for (arguments, words) in [
        (["--namespaces", &other], &*format!("delete in {other}.")),
        (["--namespaces", "Team"], "did you mean team?"),
        (["--watchers", "1001"], "1..=1000"),
        (["--rate", "21"], "1..=20"),
    ] {
        let output = run(&mut scene.command(&arguments)).await;
        assert!(!output.status.success());
        assert!(output.stderr.contains(words), "{output:?}");
    }
    assert_eq!(scene.hop.count(&Requests::writes(CONFIGMAPS)), 0);
}
