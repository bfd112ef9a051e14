//! The archives, their checksums and their SBOMs.

use std::{fs, path::Path, process::Command};

use crate::{dist::*, job, stage::Stage, support::*};

const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

#[tokio::test]
async fn the_amd64_binary_does_the_main_job() {
    let folder = unpack(&archive("amd64")).await;
    job::is_done_by(emulated(&folder.join("nsmux"), "amd64")).await;
}

#[tokio::test]
async fn the_arm64_binary_does_the_main_job() {
    let folder = unpack(&archive("arm64")).await;
    job::is_done_by(emulated(&folder.join("nsmux"), "arm64")).await;
}

#[tokio::test]
async fn the_line_in_the_manual_installs_it() {
    let mut lines = include_str!("../../docs/install.md").lines();
    let line = lines.find(|it| it.starts_with("curl ")).unwrap();
    let downloads = Downloads::start().await;
    let line = line.replace("URL", &downloads.url);
    let line = line.replace("amd64", native());
    let script = format!("mkdir -p ~/.local/bin; {line}; ~/.local/bin/nsmux --version");
    let version = run(isolated("sh").args(["-ec", &script])).await.ok();
    assert_eq!(version, format!("nsmux {VERSION}\n"));
}

#[tokio::test]
async fn each_holds_a_static_binary_of_this_version_and_the_licences() {
    for (architecture, machine) in ARCHITECTURES.into_iter().zip(["x86-64", "aarch64"]) {
        let folder = unpack(&archive(architecture)).await;
        let names = names_in(&folder);
        assert_eq!(names, ["LICENSE", "THIRD-PARTY-LICENSES", "nsmux"]);

        let binary = folder.join("nsmux");
        let kind = run(Command::new("file").arg(&binary)).await.ok();
        assert!(kind.contains(machine) && kind.contains("static"), "{kind}");
        let version = run(emulated(&binary, architecture).arg("--version")).await;
        assert_eq!(version.ok(), format!("nsmux {VERSION}\n"));

        let read = |folder: &Path, name| fs::read_to_string(folder.join(name)).unwrap();
        assert_eq!(read(&folder, "LICENSE"), read(CHECKOUT.as_ref(), "LICENSE"));
        let notices = read(&folder, "THIRD-PARTY-LICENSES");
        for part in [
            "=== tokio ",
            "=== aws-lc-sys ",
            "aws-lc/LICENSE",
            "jemalloc/COPYING",
            "musl/COPYRIGHT",
        ] {
            assert!(notices.contains(part), "no {part}");
        }
    }
}

#[tokio::test]
async fn inject_knows_the_image_of_its_release_and_takes_another() {
    let install = Path::new(CHECKOUT).join("deploy/plain/cluster-wide.yaml");
    for architecture in ARCHITECTURES {
        let binary = unpack(&archive(architecture)).await.join("nsmux");
        let injects = async |flags: &[&str], image: &str| {
            let mut nsmux = emulated(&binary, architecture);
            nsmux.args(["inject", "--namespaces=a"]).args(flags);
            let output = run(nsmux.arg(&install)).await.ok();
            assert!(output.contains(image), "no {image} in {output}");
        };
        injects(&[], &image_name().await).await;
        injects(&["--image=mirror.example/n:1"], "mirror.example/n:1").await;
    }
}

/// Without that thread, an idle nsmux would keep the memory of what it has dropped.
#[tokio::test]
async fn the_allocator_has_its_background_thread() {
    let stage = Stage::new(&[CONFIGMAPS]).await;
    let mut nsmux = isolated(unpack(&archive(native())).await.join("nsmux"));
    nsmux.env("KUBECONFIG", stage.account.kubeconfig());
    nsmux.args(["run", "--namespaces", &stage.a, "--", "sh", "-c"]);
    nsmux.arg("until grep -q jemalloc_bg /proc/$PPID/task/*/comm; do sleep 0.1; done");
    run(&mut nsmux).await.ok();
}

#[tokio::test]
async fn the_checksums_cover_every_file() {
    let mut check = isolated("sha256sum");
    check.args(["--check", "--strict", "SHA256SUMS"]);
    let checked = run(check.current_dir(folder())).await.ok();
    for name in names_in(&folder()) {
        let is_checked = checked.contains(&format!("{name}: OK"));
        assert!(is_checked || name == "SHA256SUMS", "{name}: {checked}");
    }
}

#[test]
fn the_sboms_name_what_is_linked_and_nothing_that_only_tests_use() {
    let lock = include_str!("../../Cargo.lock");
    for architecture in ARCHITECTURES {
        let sbom = read_json(file(&format!("-linux-{architecture}.spdx.json")));
        let packages = sbom["packages"].as_array().unwrap();
        let version_of = |name: &str| {
            let package = packages.iter().find(|package| package["name"] == name)?;
            package["versionInfo"].as_str()
        };
        for name in ["nsmux", "hyper", "aws-lc-rs", "rustls", "tikv-jemalloc-sys"] {
            let version = version_of(name).unwrap_or_else(|| panic!("no {name}"));
            assert!(lock.contains(&format!("name = \"{name}\"\nversion = \"{version}\"")));
        }
        for name in ["kube-runtime", "proptest", "reqwest", "windows-sys"] {
            assert_eq!(version_of(name), None, "{name}");
        }
    }
}
