//! Where a release goes, and the scripts that take it there. The registry and cosign are real, and
//! in a network of their own. In place of gh, a script keeps what it is given.

use std::{ffi::OsStr, fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use crate::{dist::*, support::*};

const SERVER: &str = "https://git.example";
const MIRROR: &str = "127.0.0.1:5000/tools/nsmux";
const GH: &str = r#"#!/bin/sh
echo "$@" >"$UPLOADS.arguments"
for argument; do [ ! -f "$argument" ] || cp "$argument" "$UPLOADS"; done
"#;

/// The image and the folder of downloads.
async fn addresses(variables: &[(&str, &str)]) -> Output {
    let mut bash = isolated("bash");
    bash.args(["-euc", "source release/settings.sh; echo $image $downloads"]);
    run(bash.current_dir(CHECKOUT).envs(variables.iter().copied())).await
}

#[tokio::test]
async fn the_address_comes_from_the_workflow_or_a_setting_and_is_never_made_up() {
    let workflow = ("GITHUB_REPOSITORY", REPOSITORY);
    let downloads = format!("https://github.com/{REPOSITORY}/releases/download/v{VERSION}");
    assert_eq!(
        addresses(&[workflow]).await.ok(),
        format!("ghcr.io/example/nsmux:{VERSION} {downloads}\n")
    );
    let mirror = ("NSMUX_IMAGE_REPOSITORY", MIRROR);
    assert_eq!(
        addresses(&[workflow, mirror]).await.ok(),
        format!("{MIRROR}:{VERSION} {downloads}\n")
    );
    let local = format!("file://{CHECKOUT}/target/dist\n");
    assert_eq!(addresses(&[]).await.ok(), local);
}

#[tokio::test]
async fn a_malformed_address_or_the_tag_of_another_version_is_refused() {
    for (name, value) in [
        ("GITHUB_REPOSITORY", "https://git.example/a/b"),
        ("NSMUX_IMAGE_REPOSITORY", "registry.example/nsmux:1"),
        ("NSMUX_IMAGE_REPOSITORY", "registry.example/Nsmux"),
        ("GITHUB_REF_NAME", "v0.0.1"),
    ] {
        let tag = format!("v{VERSION}");
        let tagged = [("GITHUB_REF_TYPE", "tag"), ("GITHUB_REF_NAME", &tag)];
        let output = addresses(&[&tagged[..], &[(name, value)]].concat()).await;
        assert!(!output.status.success(), "{output:?}");
        assert!(output.stderr.contains(value), "{output:?}");
    }
}

/// A copy of the scripts and the release, addressed to [`SERVER`], beside a registry.
struct Publisher {
    root: PathBuf,
    registry: Process,
}

impl Publisher {
    async fn start() -> Self {
        const SCRIPT: &str = r#"
            mkdir target uploads
            cp -R "$1/release" "$1/Cargo.toml" .
            cp -R "$2" target/dist
            release/krew-manifest linux-amd64 >target/dist/nsmux.yaml
            cd target/dist
            rm SHA256SUMS
            sha256sum -- * >SHA256SUMS
        "#;
        const SERVE: &str =
            r#"ip link set lo up; exec "$0" registry serve --address=127.0.0.1:5000"#;
        let root = scratch();
        let mut copy = isolated("sh");
        addressed(&mut copy, SERVER).current_dir(&root);
        run(copy.args(["-ec", SCRIPT, "sh", CHECKOUT]).arg(folder()))
            .await
            .ok();
        fs::write(root.join("gh"), GH).unwrap();
        fs::set_permissions(root.join("gh"), fs::Permissions::from_mode(0o755)).unwrap();

        let mut unshare = isolated("unshare");
        unshare.args(["--map-root-user", "--net", "sh", "-ec", SERVE]);
        let registry = Process::spawn(unshare.arg(tool("crane")));
        registry.printed("serving on").await;
        let publisher = Self { root, registry };
        let mut cosign = publisher.command(tool("cosign"));
        run(cosign.arg("generate-key-pair")).await.ok();
        publisher
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = isolated("nsenter");
        addressed(&mut command, SERVER)
            .args(["--user", "--net", "--preserve-credentials", "--target"])
            .arg(self.registry.pid().to_string())
            .arg(program)
            .current_dir(&self.root)
            .env("PATH", format!("{}:/usr/bin:/bin", self.root.display()))
            .env("UPLOADS", self.root.join("uploads"))
            .env("COSIGN_PASSWORD", "");
        command
    }

    async fn publish(&self, image: &str, repository: &str) -> Output {
        run(self
            .command("release/publish")
            .arg(image)
            .env("GITHUB_REPOSITORY", repository)
            .env("COSIGN_KEY", "cosign.key")
            .env("COSIGN_TLOG_UPLOAD", "false")
            .env("COSIGN_USE_SIGNING_CONFIG", "false"))
        .await
    }

    async fn verify(&self, args: &[&str]) {
        let mut cosign = self.command(tool("cosign"));
        cosign.args(args);
        run(cosign.args(["--key=cosign.pub", "--insecure-ignore-tlog"]))
            .await
            .ok();
    }
}

#[tokio::test]
async fn the_image_and_the_files_are_published_with_signatures_that_verify() {
    let publisher = Publisher::start().await;
    let read = |name: &str| fs::read_to_string(publisher.root.join(name)).unwrap();
    let name = format!("{MIRROR}:{VERSION}");
    let mut push = publisher.command("release/push-image");
    let pushed = run(push.arg(&name).env("GITHUB_OUTPUT", "outputs")).await;

    let index = read_json(unpack(&file("-image.tar")).await.join("index.json"));
    let digest = index["manifests"][0]["digest"].as_str().unwrap();
    let image = format!("{MIRROR}@{digest}");
    assert_eq!(pushed.ok().trim(), image);
    let outputs = format!("repository={MIRROR}\ndigest={digest}\n");
    assert_eq!(read("outputs"), outputs);

    publisher.publish(&image, REPOSITORY).await.ok();
    let start = format!("release create v{VERSION} --repo {SERVER}/{REPOSITORY} ");
    assert!(read("uploads.arguments").starts_with(&start));
    let mut uploaded = names_in(&publisher.root.join("uploads"));
    uploaded.retain(|name| name != "SHA256SUMS.sigstore.json");
    assert_eq!(uploaded, names_in(&folder()));

    publisher.verify(&["verify", &name]).await;
    let bundle = "--bundle=uploads/SHA256SUMS.sigstore.json";
    let blob = ["verify-blob", bundle, "uploads/SHA256SUMS"];
    publisher.verify(&blob).await;
}

#[tokio::test]
async fn files_that_are_damaged_or_were_built_for_another_address_are_not_published() {
    let publisher = Publisher::start().await;
    let elsewhere = publisher.publish(MIRROR, "other/nsmux").await;
    assert!(elsewhere.stderr.contains("not built for"), "{elsewhere:?}");

    let plugin = format!("target/dist/nsmux-{VERSION}.tgz");
    fs::write(publisher.root.join(plugin), "").unwrap();
    let damaged = publisher.publish(MIRROR, REPOSITORY).await;
    assert!(damaged.stdout.contains(".tgz: FAILED"), "{damaged:?}");

    assert!(!elsewhere.status.success() && !damaged.status.success());
    assert_eq!(names_in(&publisher.root.join("uploads")), [""; 0]);
}
