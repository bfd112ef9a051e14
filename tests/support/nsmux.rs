//! `nsmux serve` as a child process.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::account::Account;
use super::client::Client;
use super::port::Port;
use super::process::{Output, Process, scratch};
use super::wait::until;

static BINARY: OnceLock<PathBuf> = OnceLock::new();

pub struct NsmuxBuilder {
    upstream: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    state_dir: PathBuf,
    port: Port,
    admin_port: Port,
}

impl NsmuxBuilder {
    pub fn namespaces(self, namespaces: &[impl AsRef<str>]) -> Self {
        let names: Vec<_> = namespaces.iter().map(AsRef::as_ref).collect();
        self.args(["--namespaces", &names.join(",")])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_dir = folder.into();
        self
    }

    /// Starts nsmux and waits until it is ready.
    pub async fn start(self) -> Nsmux {
        let nsmux = self.spawn();
        nsmux.ready().await;
        nsmux
    }

    pub fn spawn(self) -> Nsmux {
        Nsmux {
            process: Process::spawn(&mut self.command()),
            earlier_logs: String::new(),
            settings: self,
        }
    }

    /// Starts nsmux, which must end with an error.
    pub async fn fail(self) -> Output {
        let output = self.spawn().process.output().await;
        assert!(!output.status.success(), "nsmux did not fail: {output:?}");
        output
    }

    /// Plain HTTP unless the test asks for anything of TLS, so that it can write to the socket.
    fn uses_tls(&self) -> bool {
        let mut words = self
            .args
            .iter()
            .chain(self.env.iter().map(|(name, _)| name));
        words.any(|word| {
            let word = word.to_string_lossy();
            word.starts_with("--tls") || word.starts_with("NSMUX_TLS")
        })
    }

    fn command(&self) -> Command {
        let mut command = Nsmux::command();
        // As variables, so that a test's own flags and variables win.
        command
            .env("NSMUX_KUBECONFIG", &self.upstream)
            .env("NSMUX_LISTEN", self.port.address().to_string())
            .env("NSMUX_ADMIN_LISTEN", self.admin_port.address().to_string())
            .env("NSMUX_STATE_DIR", &self.state_dir)
            .env("NSMUX_TLS", self.uses_tls().to_string())
            .envs(self.env.iter().cloned())
            .arg("serve")
            .args(&self.args);
        command
    }
}

pub struct Nsmux {
    process: Process,
    earlier_logs: String,
    settings: NsmuxBuilder,
}

impl Nsmux {
    /// Merges `namespaces` as `account`, with the default settings.
    pub async fn serve(account: &Account, namespaces: &[impl AsRef<str>]) -> Self {
        Self::builder(account.kubeconfig())
            .namespaces(namespaces)
            .start()
            .await
    }

    pub fn builder(upstream_kubeconfig: impl Into<PathBuf>) -> NsmuxBuilder {
        NsmuxBuilder {
            upstream: upstream_kubeconfig.into(),
            args: Vec::new(),
            env: Vec::new(),
            state_dir: scratch().join("state"),
            port: Port::reserve(),
            admin_port: Port::reserve(),
        }
    }

    /// Names the binary, where Cargo does not: it builds one for tests and benchmarks only.
    pub fn use_binary(path: PathBuf) {
        BINARY.set(path).expect("the binary is already chosen");
    }

    pub fn binary() -> &'static Path {
        let built = option_env!("CARGO_BIN_EXE_nsmux").map(Path::new);
        let binary = BINARY.get().map(PathBuf::as_path).or(built);
        binary.expect("call Nsmux::use_binary first")
    }

    /// The binary, out of reach of the user's own settings and clusters.
    pub fn command() -> Command {
        let mut command = Command::new(Self::binary());
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            let prefixes = [
                "NSMUX_",
                "KUBECONFIG",
                "KUBERNETES_",
                "WATCH_NAMESPACE",
                "XDG_",
            ];
            if prefixes.iter().any(|prefix| upper.starts_with(prefix)) || upper.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        command.env("HOME", scratch());
        command
    }

    pub async fn ready(&self) {
        let admin = self.admin();
        until("nsmux to be ready", async || {
            self.process.assert_running();
            admin.answers("/readyz").await
        })
        .await;
    }

    /// A client with connections of its own, set up from the kubeconfig that nsmux wrote.
    pub fn client(&self) -> Client {
        let text = fs::read_to_string(self.kubeconfig()).expect("read nsmux's kubeconfig");
        let config: Value = serde_saphyr::from_str(&text).expect("parse nsmux's kubeconfig");
        let context = entry(&config, "context", &config["current-context"]);
        let cluster = entry(&config, "cluster", &context["cluster"]);
        let user = entry(&config, "user", &context["user"]);
        let file = |path: &Value| {
            let path = self.state_dir().join(path.as_str()?);
            Some(fs::read_to_string(path).expect("read a file that the kubeconfig names"))
        };

        let ca = cluster["certificate-authority-data"].as_str().map(|data| {
            let pem = BASE64_STANDARD.decode(data).expect("a CA in base64");
            String::from_utf8(pem).expect("a CA in PEM")
        });
        let ca = ca.or_else(|| file(&cluster["certificate-authority"]));
        let server = cluster["server"]
            .as_str()
            .expect("a server in the kubeconfig");
        let client = Client::new(server, ca.as_deref());
        match user["token"]
            .as_str()
            .map(String::from)
            .or_else(|| file(&user["tokenFile"]))
        {
            Some(token) => client.with_token(token.trim()),
            None => client,
        }
    }

    /// A client of the admin port, with the token for `/status` if there is one.
    pub fn admin(&self) -> Client {
        let client = Client::new(format!("http://{}", self.admin_address()), None);
        match fs::read_to_string(self.state_dir().join("private/status-token")) {
            Ok(token) => client.with_token(&token),
            Err(_) => client,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.settings.port.address()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.settings.admin_port.address()
    }

    pub fn state_dir(&self) -> &Path {
        &self.settings.state_dir
    }

    /// The kubeconfig that nsmux wrote, which points at itself.
    pub fn kubeconfig(&self) -> PathBuf {
        self.state_dir().join("kubeconfig")
    }

    pub async fn metrics(&self) -> String {
        let reply = self.admin().get("/metrics").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.text()
    }

    /// The sum of the series called `name` that have all of `labels`. Zero if there are none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, rest) = series.split_once('{').unwrap_or((series, ""));
            let rest = format!(",{rest}");
            let has =
                |(label, value): &(&str, &str)| rest.contains(&format!(",{label}=\"{value}\""));
            (found == name && labels.iter().all(has))
                .then(|| value.parse::<f64>().expect("a number"))
        };
        self.metrics()
            .await
            .lines()
            .filter_map(value)
            .fold(0.0, |sum, value| sum + value)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_running()
    }

    /// Everything logged so far, before restarts too.
    pub fn logs(&self) -> String {
        self.earlier_logs.clone() + &self.process.logs()
    }

    /// Waits until the present process has logged `text`.
    pub async fn logged(&self, text: &str) {
        self.process.printed(text).await;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// `kill -9`. The process is gone on return.
    pub async fn kill(&mut self) {
        self.process.kill();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        self.process.exited().await
    }

    /// Kills nsmux if it still runs, and starts it with the same settings, ports and state folder.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.earlier_logs = self.logs();
        self.process = Process::spawn(&mut self.settings.command());
        self.ready().await;
    }
}

/// What a kubeconfig holds for the cluster, user or context called `name`, or null.
fn entry<'a>(config: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let mut entries = config[format!("{kind}s")].as_array().into_iter().flatten();
    entries
        .find(|entry| entry["name"] == *name)
        .map_or(&Value::Null, |entry| &entry[kind])
}
