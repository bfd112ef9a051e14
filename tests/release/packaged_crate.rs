//! What `cargo publish` would upload, installed away from the checkout.

use std::{env, path::Path, process::Command};

use crate::{dist::*, job, support::*};

/// With no deadline and with its progress shown, since a first build takes minutes.
fn cargo(folder: &Path, args: &[&str]) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(args).current_dir(folder);
    assert!(cargo.status().unwrap().success(), "cargo {args:?}");
}

#[tokio::test]
async fn it_installs_with_locked_dependencies_does_the_main_job_and_knows_no_image() {
    // Kept, so that a second run compiles only nsmux itself.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packaged");
    let target_dir = format!("--target-dir={}", target.display());
    let package = ["package", "--locked", "--allow-dirty", "--no-verify"];
    cargo(CHECKOUT.as_ref(), &[&package[..], &[&target_dir]].concat());

    let name = format!("nsmux-{VERSION}");
    let root = unpack(&target.join(format!("package/{name}.crate"))).await;
    assert!(root.join(&name).join("LICENSE").is_file());
    let install = ["install", "--locked", "--debug", "--root=.", "--path"];
    cargo(&root, &[&install[..], &[&name, &target_dir]].concat());

    let binary = root.join("bin/nsmux");
    job::is_done_by(isolated(&binary)).await;
    let refused = run(isolated(&binary).args(["inject", "--namespaces=a"])).await;
    assert_eq!(refused.status.code(), Some(2), "{refused:?}");
    assert!(refused.stderr.contains("--image <IMAGE>"), "{refused:?}");
}
