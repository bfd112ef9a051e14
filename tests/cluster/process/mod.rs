//! The process around the merge: upstream, guards, TLS, limits, start and stop.

mod bench;
mod daily;
mod delivery;
mod forwarding;
mod guards;
mod heads;
mod in_a_pod;
mod kubeconfigs;
mod lifecycle;
mod limits;
mod relay;
mod run;
mod tls;
mod upstream;
mod whereabouts;

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{hop::Hop, *};

/// An account that may do anything to the ConfigMaps of one namespace.
struct Tenant {
    cluster: Cluster,
    account: Account,
    namespace: String,
}

impl Tenant {
    async fn new() -> Self {
        let cluster = Cluster::shared().await;
        let (account, [namespace]) = cluster.tenant(["a"], &[CONFIGMAPS]).await;
        Self {
            cluster,
            account,
            namespace,
        }
    }

    fn nsmux(&self) -> NsmuxBuilder {
        self.nsmux_on(self.account.kubeconfig())
    }

    fn nsmux_on(&self, kubeconfig: PathBuf) -> NsmuxBuilder {
        Nsmux::builder(kubeconfig).namespaces(&[&self.namespace])
    }

    fn nsmux_via(&self, hop: &Hop) -> NsmuxBuilder {
        self.nsmux_on(self.account.kubeconfig_via(hop.address()))
    }

    /// The account's kubeconfig with other fields for its cluster.
    fn kubeconfig_with(&self, cluster: Value) -> PathBuf {
        let mut config = yaml(&self.account.kubeconfig());
        for (key, value) in cluster.as_object().unwrap() {
            config["clusters"][0]["cluster"][key] = value.clone();
        }
        file("kubeconfig", config.to_string())
    }

    fn kubeconfig_as(&self, user: Value) -> PathBuf {
        self.cluster
            .kubeconfig(self.cluster.url(), user, &self.namespace)
    }

    /// A kubeconfig whose client certificate names `user`.
    fn certificate_kubeconfig(&self, user: &str, groups: &[&str]) -> PathBuf {
        let (certificate, key) = self.cluster.pki().client_certificate(user, groups);
        self.kubeconfig_as(json!({
            "client-certificate": file("client.crt", certificate),
            "client-key": file("client.key", key),
        }))
    }

    /// A path that is passed through.
    fn configmaps(&self) -> String {
        CONFIGMAPS.within(&self.namespace)
    }
}

const REVIEW: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

async fn review(client: &Client) -> Reply {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    client.post(REVIEW, &review).await
}

/// The user whom the API server sees.
async fn whoami(client: &Client) -> String {
    let user = &review(client).await.ok()["status"]["userInfo"]["username"];
    user.as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_status(reply: &Reply, code: u16, words: &str) {
    assert_eq!(reply.status, code, "{reply:?}");
    let status = reply.json();
    assert_eq!(
        (&status["kind"], &status["code"]),
        (&json!("Status"), &json!(code))
    );
    assert!(reply.message().contains(words), "{reply:?}");
}

fn file(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch().join(name);
    fs::write(&path, content).unwrap();
    path
}

/// Replaces a file in one step, as the kubelet does.
fn replace(path: &Path, content: impl AsRef<[u8]>) {
    fs::rename(file("new", content), path).unwrap();
}

fn yaml(path: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Sends bytes as they are.
async fn send_raw(address: SocketAddr, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes.as_bytes()).await.unwrap();
    socket
}

/// Reads an HTTP/1.1 head, and not a byte more.
async fn read_head(socket: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(within("an HTTP head", socket.read_u8()).await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

type WebSocket = tokio_tungstenite::WebSocketStream<TcpStream>;

/// Opens a WebSocket on the plain listener, or gives the code of the refusal.
async fn websocket(nsmux: &Nsmux, path: &str, protocols: Option<&str>) -> Result<WebSocket, u16> {
    use tokio_tungstenite::tungstenite::{Error, client::IntoClientRequest};

    let address = nsmux.address();
    let mut request = format!("ws://{address}{path}")
        .into_client_request()
        .unwrap();
    let headers = request.headers_mut();
    headers.insert("origin", format!("http://{address}").parse().unwrap());
    if let Some(protocols) = protocols {
        headers.insert("sec-websocket-protocol", protocols.parse().unwrap());
    }
    let socket = TcpStream::connect(address).await.unwrap();
    match within(
        "a WebSocket",
        tokio_tungstenite::client_async(request, socket),
    )
    .await
    {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => Err(response.status().as_u16()),
        Err(error) => panic!("WebSocket handshake: {error}"),
    }
}
