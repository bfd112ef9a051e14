//! A cluster with a few kinds in an etcd of their own. Its revision moves only when a test
//! writes one of them, and it can be restored from a backup.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

pub const STILL_KINDS: [Kind; 4] = [CONFIGMAPS, SECRETS, PODS, EVENTS];

pub struct Storage {
    etcd: Option<Process>,
    program: PathBuf,
    folder: PathBuf,
    client_port: Port,
    peer_port: Port,
}

impl Storage {
    pub async fn with_cluster() -> (Self, Cluster) {
        let mut storage = Self {
            etcd: None,
            program: Assets::find().await.etcd,
            folder: scratch(),
            client_port: Port::reserve(),
            peer_port: Port::reserve(),
        };
        storage.start("live").await;
        let kinds = STILL_KINDS.map(|kind| format!("/{}#{}", kind.plural, storage.url()));
        let flag = format!("--etcd-servers-overrides={}", kinds.join(","));
        let options = Options {
            api_server_args: vec![flag],
            ..Options::default()
        };
        (storage, Cluster::start(options).await)
    }

    pub async fn back_up(&mut self) {
        self.etcd = None;
        let mut copy = Command::new("cp");
        copy.current_dir(&self.folder)
            .args(["-R", "live", "backup"]);
        run(&mut copy).await.ok();
        self.start("live").await;
    }

    /// The API server must be stopped, as for a real restore.
    pub async fn restore(&mut self) {
        self.etcd = None;
        self.start("backup").await;
    }

    fn url(&self) -> String {
        format!("http://{}", self.client_port.address())
    }

    async fn start(&mut self, data: &str) {
        let (client, peer) = (self.url(), format!("http://{}", self.peer_port.address()));
        let mut command = Command::new(&self.program);
        command.current_dir(&self.folder).args([
            format!("--data-dir={data}"),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]);
        command.args(["--unsafe-no-fsync", "--logger=zap", "--log-level=error"]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let etcd = self.etcd.insert(Process::spawn(&mut command));
        let client = Client::new(client, None);
        until("etcd to start", async || {
            etcd.assert_running();
            client.answers("/health").await
        })
        .await;
    }
}
