//! `kubectl nsmux`, installed by krew.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{dist::*, job, stage::Stage, support::*};

/// Gives krew's own folder, and what it printed. The manifest is a file, since with
/// `--manifest-url` krew first clones its public index.
async fn install(manifest: &Path, adjust: impl FnOnce(&mut Command)) -> (PathBuf, String) {
    let root = scratch();
    let mut krew = isolated(tool("krew"));
    krew.env("KREW_ROOT", &root)
        .env("KREW_NO_UPGRADE_CHECK", "1")
        .args(["install", "--manifest"])
        .arg(manifest);
    adjust(&mut krew);
    let output = run(&mut krew).await;
    assert!(output.status.success(), "{output:?}");
    (root, output.stderr)
}

async fn install_from_archive() -> (PathBuf, String) {
    install(&folder().join("nsmux.yaml"), |krew| {
        krew.arg("--archive").arg(archive(native()));
    })
    .await
}

/// `program` on a machine with kubectl and krew's plugins.
async fn with_plugins(program: &str, root: &Path) -> Command {
    let kubectl = Assets::find().await.kubectl;
    let folders = [&root.join("bin"), kubectl.parent().unwrap()];
    let mut command = isolated(program);
    command.env("PATH", std::env::join_paths(folders).unwrap());
    command
}

#[tokio::test]
async fn the_plugin_does_the_main_job() {
    let (root, _) = install_from_archive().await;
    let mut plugin = with_plugins("kubectl", &root).await;
    plugin.arg("nsmux");
    job::is_done_through(&Stage::new(&[CONFIGMAPS]).await, plugin).await;

    let mut kubectl = with_plugins("kubectl", &root).await;
    let version = run(kubectl.args(["nsmux", "--version"])).await.ok();
    assert_eq!(version, format!("nsmux {VERSION}\n"));
    let stored = root.join(format!("store/nsmux/v{VERSION}"));
    assert!(stored.join("LICENSE").is_file());
}

#[tokio::test]
async fn the_commands_that_krew_prints_add_completion_and_nsmux_itself() {
    let (root, printed) = install_from_archive().await;
    let lines = printed.lines().map(|it| it.trim_start_matches([' ', '|']));
    let commands = lines.filter(|line| line.starts_with("cd ") || line.starts_with("ln "));
    let mut shell = isolated("sh");
    shell.arg("-ec").arg(Vec::from_iter(commands).join("\n"));
    run(shell.env("KREW_ROOT", &root)).await.ok();

    let mut kubectl = with_plugins("kubectl", &root).await;
    let offered = run(kubectl.args(["__complete", "nsmux", "names"])).await;
    assert!(offered.stdout.starts_with("namespaces\n"), "{offered:?}");
    job::is_done_by(with_plugins("nsmux", &root).await).await;
}

#[tokio::test]
async fn krew_downloads_each_platform_from_the_address_of_the_repository() {
    let downloads = Downloads::start().await;
    let mut script = isolated(Path::new(CHECKOUT).join("release/krew-manifest"));
    addressed(&mut script, &downloads.server).args(["linux-amd64", "linux-arm64"]);
    let manifest = scratch().join("nsmux.yaml");
    fs::write(&manifest, run(&mut script).await.ok()).unwrap();

    for architecture in ["amd64", "arm64"] {
        let (root, _) = install(&manifest, |krew| {
            krew.env("KREW_ARCH", architecture);
        })
        .await;
        let expected = fs::read(unpack(&archive(architecture)).await.join("nsmux")).unwrap();
        assert!(fs::read(root.join("bin/kubectl-nsmux")).unwrap() == expected);
    }
}
