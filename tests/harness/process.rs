use std::path::Path;
use std::process::Command;

use crate::support::*;

const PLAY_PARENT: &str = "HARNESS_TEST_PLAYS_PARENT";

/// A shell with a child of its own, and that child's id.
async fn family() -> (Process, String) {
    let shell = Process::spawn(Command::new("sh").args(["-c", "sleep 300 & echo $!; wait"]));
    shell.printed("\n").await;
    let grandchild = shell.stdout().trim().to_owned();
    (shell, grandchild)
}

async fn ended(pid: &str) {
    until(&format!("process {pid} to end"), async || {
        let state = run(Command::new("ps").args(["-o", "stat=", "-p", pid]))
            .await
            .stdout;
        // An orphan stays a zombie where process 1 does not reap.
        matches!(state.trim().chars().next(), None | Some('Z'))
    })
    .await;
}

#[tokio::test]
async fn dropping_a_process_ends_its_children_too() {
    let (shell, grandchild) = family().await;
    drop(shell);
    ended(&grandchild).await;
}

#[tokio::test]
async fn a_killed_test_leaves_no_process_and_no_folder() {
    if std::env::var_os(PLAY_PARENT).is_some() {
        let (shell, grandchild) = family().await;
        eprintln!(
            "{}\n{grandchild}\n{}\nstarted",
            shell.pid(),
            scratch().display()
        );
        return tokio::time::sleep(PATIENCE).await;
    }

    let parent = Process::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args([
                "a_killed_test_leaves_no_process_and_no_folder",
                "--nocapture",
            ])
            .env(PLAY_PARENT, "1"),
    );
    parent.printed("\nstarted").await;
    let report = parent.stderr();
    let [child, grandchild, folder, _] = report.lines().collect::<Vec<_>>()[..] else {
        panic!("unexpected output: {report}");
    };
    assert!(Path::new(folder).exists());

    parent.kill();
    ended(child).await;
    ended(grandchild).await;
    until("the folder to go", async || !Path::new(folder).exists()).await;
}
