//! The etcd and kube-apiserver processes.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assets::Assets;
use super::client::Client;
use super::objects::unique;
use super::pki::{Pki, new_key};
use super::port::Port;
use super::process::{Process, scratch};
use super::wait::{PATIENCE, Pause, within_time};

const HEARTBEAT: Duration = Duration::from_millis(200);
/// What a test binary exits with when a test has failed.
const TESTS_FAILED: i32 = 101;

#[derive(Clone, Default)]
pub struct Options {
    /// These follow the default flags, and so win over them.
    pub api_server_args: Vec<String>,
    pub etcd_args: Vec<String>,
    /// Keeps the revision moving, as in a live cluster. A bare API server moves it every 10 s.
    pub heartbeat: bool,
}

/// Holds nothing that belongs to a runtime, so tests can share it.
pub(super) struct ControlPlane {
    // Processes come first, so that they end before their ports and folder go.
    pub api_server: Mutex<Arc<Process>>,
    pub etcd: Process,
    pub settings: Settings,
}

pub(super) struct Settings {
    pub assets: Assets,
    pub pki: Pki,
    pub admin_token: String,
    pub api_port: Port,
    etcd_port: Port,
    peer_port: Port,
    options: Options,
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start(options: Options) -> Arc<Self> {
        let settings = Settings::new(Assets::find().await, options);
        let etcd = Process::spawn(&mut settings.etcd_command());
        ready(&etcd, &settings.etcd_client(), "/health").await;
        let api_server = Mutex::new(settings.start_api_server().await);
        let plane = Arc::new(Self {
            api_server,
            etcd,
            settings,
        });
        if plane.settings.options.heartbeat {
            let plane = Arc::downgrade(&plane);
            std::thread::spawn(move || beat(&plane));
        }
        plane
    }

    /// Ends this process as soon as etcd or the API server has ended, and says why. Otherwise every
    /// later test would fail for want of a connection, and hide the cause.
    pub fn end_the_run_with_it(&self) -> ! {
        loop {
            let api_server = self.api_server.lock().clone();
            if let Some(report) = self.etcd.end_report().or_else(|| api_server.end_report()) {
                // `eprintln!` would be captured as the output of one test, and never be shown.
                let _ = writeln!(
                    io::stderr(),
                    "\nthe tests stop here, because the shared {report}"
                );
                std::process::exit(TESTS_FAILED);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Calls etcd's JSON gateway, and returns the revision after the call.
    pub async fn call_etcd(&self, method: &str, request: Value) -> u64 {
        let etcd = self.settings.etcd_client();
        let reply = etcd.post(&format!("/v3/kv/{method}"), &request).await.ok();
        let revision = reply["header"]["revision"].as_str();
        revision
            .and_then(|text| text.parse().ok())
            .expect("etcd's revision")
    }
}

/// A request that reads or writes `key` in etcd.
pub(super) fn etcd_entry(key: &str, value: Option<&str>) -> Value {
    let mut entry = json!({"key": BASE64_STANDARD.encode(key)});
    if let Some(value) = value {
        entry["value"] = BASE64_STANDARD.encode(value).into();
    }
    entry
}

/// A write outside the API server's prefix: it moves the revision and touches no object.
pub(super) fn nudge() -> Value {
    etcd_entry("nudge", Some(""))
}

/// Runs on a thread of its own, since the test that started the control plane may end first.
#[tokio::main(flavor = "current_thread")]
async fn beat(plane: &Weak<ControlPlane>) {
    let Some(etcd) = plane.upgrade().map(|plane| plane.settings.etcd_client()) else {
        return;
    };
    while plane.strong_count() > 0 {
        // A missed beat only makes a test slower.
        let _ = etcd
            .request(Method::POST, "/v3/kv/put")
            .json(&nudge())
            .send()
            .await;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

async fn ready(process: &Process, client: &Client, path: &str) {
    // A start takes seconds of CPU, which is far more than anything else that a test waits for.
    within_time(PATIENCE * 4, &format!("{}{path}", client.url()), async {
        let mut pause = Pause::default();
        while !client.answers(path).await {
            process.assert_running();
            pause.wait().await;
        }
    })
    .await;
}

impl Settings {
    fn new(assets: Assets, options: Options) -> Self {
        let folder = TempDir::new_in(scratch()).expect("create the control plane's folder");
        let pki = Pki::new(folder.path());
        let admin_token = unique(&unique("admin"));
        let signing_key = new_key();
        for (name, content) in [
            ("serving.crt", pki.cert_pem.clone()),
            ("serving.key", pki.key_pem.clone()),
            ("accounts.key", signing_key.serialize_pem()),
            ("accounts.pub", signing_key.public_key_pem()),
            (
                "tokens.csv",
                format!("{admin_token},admin,admin,system:masters\n"),
            ),
        ] {
            fs::write(folder.path().join(name), content).expect("write a control plane file");
        }
        Self {
            assets,
            pki,
            admin_token,
            api_port: Port::reserve(),
            etcd_port: Port::reserve(),
            peer_port: Port::reserve(),
            options,
            folder,
        }
    }

    pub fn minor(&self) -> u32 {
        static VERSION: OnceLock<[u32; 3]> = OnceLock::new();
        VERSION.get_or_init(|| version_of(&self.assets.kube_apiserver))[1]
    }

    /// The feature gate of streaming lists was on in 1.32, and off again in 1.33.
    pub fn has_watch_list_by_default(&self) -> bool {
        matches!(self.minor(), 32 | 34..)
    }

    pub fn etcd_reports_progress(&self) -> bool {
        static VERSION: OnceLock<[u32; 3]> = OnceLock::new();
        let etcd = *VERSION.get_or_init(|| version_of(&self.assets.etcd));
        etcd >= [3, 5, 13] || ([3, 4, 31]..[3, 5, 0]).contains(&etcd)
    }

    pub fn client(&self, token: &str) -> Client {
        self.client_of(&self.api_port, token)
    }

    fn client_of(&self, port: &Port, token: &str) -> Client {
        let url = format!("https://{}", port.address());
        Client::new(url, Some(&self.pki.ca_pem)).with_token(token)
    }

    pub async fn start_api_server(&self) -> Arc<Process> {
        Arc::new(
            self.start_api_server_on(&self.api_port, self.etcd_address())
                .await,
        )
    }

    pub fn etcd_address(&self) -> SocketAddr {
        self.etcd_port.address()
    }

    pub async fn start_api_server_on(&self, port: &Port, etcd: SocketAddr) -> Process {
        let process = Process::spawn(&mut self.api_server_command(port, etcd));
        let admin = self.client_of(port, &self.admin_token);
        ready(&process, &admin, "/readyz").await;
        // A controller makes this one, and may not have by then.
        ready(&process, &admin, "/api/v1/namespaces/default").await;
        process
    }

    fn etcd_client(&self) -> Client {
        Client::new(format!("http://{}", self.etcd_port.address()), None)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        command
    }

    fn etcd_command(&self) -> Command {
        let client = self.etcd_port.address();
        let peer = self.peer_port.address();
        let mut command = self.command(&self.assets.etcd);
        command
            .args([
                format!("--listen-client-urls=http://{client}"),
                format!("--advertise-client-urls=http://{client}"),
                format!("--listen-peer-urls=http://{peer}"),
                format!("--initial-advertise-peer-urls=http://{peer}"),
                format!("--initial-cluster=default=http://{peer}"),
            ])
            .args([
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--logger=zap",
                "--log-level=error",
            ])
            .args(&self.options.etcd_args);
        if cfg!(target_arch = "aarch64") {
            // etcd 3.4 does not start there without it.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        command
    }

    fn api_server_command(&self, port: &Port, etcd: SocketAddr) -> Command {
        let mut command = self.command(&self.assets.kube_apiserver);
        command
            .arg(format!("--etcd-servers=http://{etcd}"))
            .arg(format!("--secure-port={}", port.number()))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--tls-cert-file=serving.crt",
                "--tls-private-key-file=serving.key",
                "--client-ca-file=ca.crt",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                // No controller makes the default accounts that this plugin insists on.
                "--disable-admission-plugins=ServiceAccount",
            ]);
        // With this gate, a watch that names no resourceVersion waits for the watch cache to reach
        // etcd's revision. Without progress reports only a write to the same kind gets it there,
        // so after 3 s the watch ends with "Too large resource version".
        if self.has_watch_list_by_default() && !self.etcd_reports_progress() {
            command.arg("--feature-gates=WatchList=false");
        }
        command.args(&self.options.api_server_args);
        command
    }
}

/// The first `1.2.3` that `program --version` prints.
fn version_of(program: &Path) -> [u32; 3] {
    let output = Command::new(program).arg("--version").output();
    let text = String::from_utf8(output.expect("ask for a version").stdout).expect("a version");
    text.split(|c: char| !c.is_ascii_digit() && c != '.')
        .find_map(|word| {
            let numbers: Option<Vec<u32>> = word.split('.').map(|part| part.parse().ok()).collect();
            numbers?.try_into().ok()
        })
        .unwrap_or_else(|| panic!("no version in {text:?}"))
}
