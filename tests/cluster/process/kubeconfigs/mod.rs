//! kubectl is the oracle: given the same files and variables, nsmux acts as the same user, or
//! fails as well.

mod certificates;
mod flags;
mod kube_client;
mod loading;
mod oidc;
mod plugins;
mod renewals;
mod servers;

use std::{convert::Infallible, process::Command, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{
    relay::{Manner, Relay},
    *,
};

/// What both programs must do.
#[derive(Clone, Copy, Debug)]
enum Expect<'a> {
    User(&'a str),
    /// With words of nsmux's message.
    Refusal(&'a str),
}
use Expect::{Refusal, User};

/// One home folder, which is also the working folder, with its variables and flags.
struct Case {
    kubectl: PathBuf,
    home: PathBuf,
    env: Vec<(String, String)>,
    flags: Vec<String>,
}

impl Case {
    fn new(cluster: &Cluster) -> Self {
        Self {
            kubectl: cluster.assets().kubectl.clone(),
            home: scratch(),
            env: Vec::new(),
            flags: Vec::new(),
        }
    }

    /// With `config` as `~/.kube/config`.
    fn of(cluster: &Cluster, config: impl ToString) -> Self {
        Self::new(cluster).file(".kube/config", config.to_string())
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.home.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        self
    }

    fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.home).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", &self.home).envs(self.env.clone());
        command
    }

    /// `nsmux run`, up to its command.
    fn nsmux(&self) -> Command {
        let mut command = self.command(Nsmux::binary());
        command.args(["run", "--namespaces=default"]);
        command.args(&self.flags).arg("--");
        command
    }

    async fn ask_kubectl(&self) -> Output {
        run(self.command(&self.kubectl).args(&self.flags).args(WHOAMI)).await
    }

    async fn ask_nsmux(&self) -> Output {
        run(self.nsmux().arg(&self.kubectl).args(WHOAMI)).await
    }

    async fn expect(&self, what: &str, expected: Expect<'_>) {
        let (direct, through) = tokio::join!(self.ask_kubectl(), self.ask_nsmux());
        let both = format!("{what}:\nkubectl {direct:?}\nnsmux {through:?}");
        assert!(!through.stderr.contains(SECRET), "{both}");
        match expected {
            User(name) => {
                assert_eq!(user_in(&direct).as_deref(), Some(name), "{both}");
                assert_eq!(direct.stdout, through.stdout, "{both}");
            }
            Refusal(words) => {
                let have_failed = !direct.status.success() && !through.status.success();
                assert!(have_failed && through.stderr.contains(words), "{both}");
            }
        }
    }
}

const WHOAMI: [&str; 3] = ["auth", "whoami", "-o=jsonpath={.status.userInfo}"];
/// No message may quote it.
const SECRET: &str = "hunter2";

/// Tells apart two tokens of one service account.
async fn credential_id(client: &Client) -> Value {
    let extra = &review(client).await.ok()["status"]["userInfo"]["extra"];
    let id = &extra["authentication.kubernetes.io/credential-id"];
    assert!(id.is_array(), "{extra}");
    id.clone()
}

fn user_in(output: &Output) -> Option<String> {
    let info: Value = serde_json::from_str(&output.stdout).ok()?;
    Some(info["username"].as_str()?.into())
}

/// A kubeconfig for `cluster`, with further fields. A null takes a field's place.
fn config(cluster: &Cluster, fields: Value, user: Value) -> Value {
    let mut config = yaml(&cluster.kubeconfig(cluster.url(), user, "default"));
    for (key, value) in fields.as_object().unwrap() {
        config["clusters"][0]["cluster"][key] = value.clone();
    }
    config
}

fn admin(cluster: &Cluster) -> Value {
    json!({"token": cluster.admin_token()})
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes)
}

/// An HTTPS server on loopback, for what no API server does.
async fn serve(
    tls: rustls::ServerConfig,
    answer: impl Fn(Request<Bytes>) -> Response<String> + Send + Sync + 'static,
) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let (tls, answer) = (TlsAcceptor::from(Arc::new(tls)), Arc::new(answer));
    let accept = async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (tls, answer) = (tls.clone(), answer.clone());
            tokio::spawn(async move {
                let service = service_fn(|request: Request<hyper::body::Incoming>| async {
                    let (head, body) = request.into_parts();
                    let body = body.collect().await.unwrap().to_bytes();
                    let response = answer(Request::from_parts(head, body));
                    Ok::<_, Infallible>(response.map(Full::<Bytes>::from))
                });
                match tls.accept(socket).into_fallible().await {
                    Ok(stream) => {
                        let mut http = http1::Builder::new();
                        let http = http.keep_alive(false);
                        let _ = http.serve_connection(TokioIo::new(stream), service).await;
                    }
                    // Closing with unread input would reset the connection, and lose the alert.
                    Err((_, mut socket)) => drop(socket.read_to_end(&mut Vec::new()).await),
                }
            });
        }
    };
    (url, AbortOnDropHandle::new(tokio::spawn(accept)))
}
