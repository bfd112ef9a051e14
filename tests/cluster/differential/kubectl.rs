//! What real kubectl prints through nsmux, and for the administrator.

use std::process::Command;

use super::content::is_age;
use super::scene::{Scene, TOTAL};
use crate::support::*;

on_both_kinds!(get_prints_the_same, a_watch_prints_the_same);

/// `kubectl get KIND -A` with more arguments: through nsmux, then as the administrator.
fn commands(scene: &Scene, args: &str) -> [Command; 2] {
    let ours = format!("get {} -A {args}", scene.kind);
    let theirs = format!("{ours} --selector {}", scene.label);
    [
        (scene.nsmux.kubeconfig(), ours),
        (scene.cluster.admin_kubeconfig(), theirs),
    ]
    .map(|(kubeconfig, args)| kubectl(kubeconfig, args.split_whitespace()))
}

/// The lines without ages, or the padding that depends on them.
fn lines(output: &str) -> Vec<String> {
    let words =
        |line: &str| Vec::from_iter(line.split_whitespace().filter(|word| !is_age(word))).join(" ");
    output.lines().map(words).collect()
}

async fn get_prints_the_same(scene: Scene) {
    let header = match scene.kind {
        PODS => "NAMESPACE NAME READY STATUS RESTARTS AGE",
        _ => "NAMESPACE NAME SIZE",
    };
    for args in [
        "",
        "-o wide",
        "--sort-by=.metadata.resourceVersion",
        "--chunk-size=1",
        "-L tier",
        "-o yaml",
    ] {
        let [mut ours, mut theirs] = commands(&scene, args);
        let (ours, theirs) = tokio::join!(run(&mut ours), run(&mut theirs));
        assert_eq!(ours.stderr, "", "{args}");
        let ours = lines(&ours.ok());
        assert_eq!(ours, lines(&theirs.ok()), "{args}");
        if args != "-o yaml" {
            assert!(ours[0].starts_with(header), "{args}: {ours:?}");
            assert_eq!(ours.len(), 1 + TOTAL, "{args}");
        }
    }
}

async fn a_watch_prints_the_same(scene: Scene) {
    let watches = commands(&scene, "-w --output-watch-events")
        .map(|mut command| Process::spawn(&mut command));
    let printed = async |last: &str| {
        for watch in &watches {
            until(&format!("kubectl to print {last}"), async || {
                watch.assert_running();
                let output = watch.stdout();
                output.ends_with('\n') && lines(&output).iter().any(|line| line.contains(last))
            })
            .await;
        }
    };

    printed(&format!("{} y", scene.set[2])).await;
    for namespace in &scene.set {
        printed(&scene.change(namespace).await).await;
    }
    let [ours, theirs] = watches.map(|watch| lines(&watch.stdout()));
    assert!(ours[0].starts_with("EVENT NAMESPACE NAME "), "{ours:?}");
    assert_eq!(ours, theirs);
}
