//! The one-node cluster that the tests share.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use tokio::sync::OnceCell;

use crate::support::{Assets, Nsmux, Process, assets, run, scratch, until};

pub const IMAGE: &str = "localhost/nsmux:test";

pub struct Node {
    folder: PathBuf,
    kubectl: PathBuf,
    runtime: PathBuf,
    /// The node ends when this child's input closes, which is when we exit.
    _container: Child,
}

impl Node {
    pub async fn shared() -> &'static Self {
        static NODE: OnceCell<Node> = OnceCell::const_new();
        static TRIED: AtomicBool = AtomicBool::new(false);
        let start = async || {
            let tried = TRIED.swap(true, Ordering::Relaxed);
            assert!(!tried, "the node did not start; the first failure says why");
            Self::start().await
        };
        NODE.get_or_init(start).await
    }

    async fn start() -> Self {
        let runtime = assets::cache().join("runtime");
        assert!(runtime.is_dir(), "run tests/pod/install.sh first, as root");
        let assets = Assets::find().await;
        let kubelet = assets.sibling("kubelet");
        assets.sibling("kube-scheduler");
        let folder = scratch();

        let image = folder.join("nsmux.tar");
        if std::env::var_os("DEBUG_IMAGE").is_some() {
            pack_debug_binary(&image);
        } else {
            finish(script("build-image.sh").arg(image));
        }
        finish(
            script("app-images.sh")
                .arg(&folder)
                .arg(runtime.join("bin/busybox"))
                .arg(&assets.kubectl)
                .arg(std::env::current_exe().unwrap()),
        );

        let log = folder.join("contain.log");
        let output = File::create(&log).unwrap();
        let mut container = script("node/contain.sh")
            .arg(&folder)
            .env("ASSETS", kubelet.parent().unwrap())
            .env("RUNTIME", &runtime)
            .stdin(Stdio::piped())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        until("the node to be ready", async || {
            let said = fs::read_to_string(&log).unwrap_or_default();
            let running = container.try_wait().unwrap().is_none();
            assert!(
                running,
                "the node ended (it needs root and cgroup2):\n{said}"
            );
            folder.join("ready").exists()
        })
        .await;
        Self {
            folder,
            kubectl: assets.kubectl,
            runtime,
            _container: container,
        }
    }

    /// As `admin`, or as `deployer`, who has no rights until a test gives it Roles.
    pub fn kubectl(&self, user: &str, args: &[&str]) -> Command {
        let mut command = self.as_user(user);
        command.arg(&self.kubectl).args(args);
        command
    }

    /// A line of shell as that user, with kubectl and nsmux on the `PATH`.
    pub fn shell(&self, user: &str, line: &str) -> Command {
        let [kubectl, nsmux] =
            [&self.kubectl, Nsmux::binary()].map(|it| it.parent().unwrap().display());
        let mut command = self.as_user(user);
        command.args(["bash", "-euo", "pipefail", "-c", line]);
        command.env("PATH", format!("{nsmux}:{kubectl}:/usr/bin:/bin"));
        command
    }

    fn as_user(&self, user: &str) -> Command {
        let mut command = self.enter("--net");
        command
            .env("KUBECONFIG", self.folder.join(format!("{user}.kubeconfig")))
            .env("KUBECACHEDIR", self.folder.join("kubectl-cache"))
            .env("NO_PROXY", "*");
        command
    }

    pub async fn import(&self, archive: &Path) {
        let mut ctr = self.enter("--mount");
        ctr.arg(self.runtime.join("usr/bin/ctr"))
            .args(["--namespace=k8s.io", "images", "import"]);
        run(ctr.arg(archive)).await.ok();
    }

    pub async fn kill_container(&self, id: &str) {
        let mut ctr = self.enter("--mount");
        ctr.arg(self.runtime.join("usr/bin/ctr"))
            .args(["--namespace=k8s.io", "task", "kill", "--signal=KILL"])
            .arg(id.trim_start_matches("containerd://"));
        run(&mut ctr).await.ok();
    }

    /// Makes the API server reachable at a second port, until the result is dropped.
    pub fn relay_to_api_server(&self, port: &str) -> Process {
        let busybox = self.runtime.join("bin/busybox");
        let mut relay = self.enter("--net");
        relay.arg(&busybox).args(["nc", "-ll", "-p", port, "-e"]);
        Process::spawn(relay.arg(&busybox).args(["nc", "192.0.2.1", "443"]))
    }

    fn enter(&self, namespace: &str) -> Command {
        let pid = fs::read_to_string(self.folder.join("pid")).unwrap();
        let mut command = Command::new("nsenter");
        command.args(["--target", pid.trim(), namespace]);
        command
    }
}

fn pack_debug_binary(archive: &Path) {
    let (root, binary) = (scratch(), Nsmux::binary());
    finish(
        Command::new("strip")
            .arg("-o")
            .arg(root.join("nsmux"))
            .arg(binary),
    );
    let config = r#"{"User": "65532:65532", "Entrypoint": ["/nsmux"], "Cmd": ["serve"]}"#;
    let mut pack = script("pack-image.sh");
    finish(
        pack.arg(archive)
            .arg("nsmux:test")
            .arg(root)
            .arg(config)
            .arg(binary),
    );
}

pub fn script(name: &str) -> Command {
    Command::new(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/pod")
            .join(name),
    )
}

/// With no deadline and with its progress shown, since a first build takes minutes.
pub fn finish(command: &mut Command) {
    let status = command.status().unwrap();
    assert!(status.success(), "{:?}: {status}", command.get_program());
}
