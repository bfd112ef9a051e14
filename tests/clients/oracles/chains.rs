//! nsmux never talks to a server whose chain Go's `crypto/x509` refuses.

use std::{collections::BTreeSet, fs, sync::Arc};

use futures::{StreamExt, stream};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{programs::*, support::*};

/// The chains that Go takes and nsmux refuses, as a trait and its places. docs/kubeconfig.md tells
/// users of them.
const ONLY_GO_TAKES: &[(&str, &[&str])] = &[
    // webpki refuses these.
    ("CA:TRUE", &["leaf"]),
    (
        "RSA-1024",
        &["root", "intermediate", "trusted intermediate"],
    ),
    (
        "critical policies",
        &["intermediate", "leaf", "trusted leaf", "self-signed"],
    ),
    (
        "permits its mailbox",
        &["root", "intermediate", "trusted intermediate"],
    ),
    // These would take RFC 5280's whole graph of policies.
    ("maps to anyPolicy", &["leaf"]),
    ("requires a policy it maps", &["leaf"]),
    ("requires anyPolicy", &["intermediate", "leaf"]),
];

#[derive(Deserialize)]
struct Verdict {
    r#trait: String,
    place: String,
    chain: String,
    key: String,
    trusted: String,
    /// Empty if Go takes the chain.
    refusal: String,
}

impl Verdict {
    /// Presents the chain as it is, which rustls's usual builder would judge first.
    fn server(&self) -> TlsAcceptor {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).map(Result::unwrap);
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        let key = crypto().key_provider.load_private_key(key).unwrap();
        let served = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
        let config = ServerConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(served));
        Arc::new(config).into()
    }

    /// Whether nsmux finishes a handshake, after which it would send its token.
    async fn is_taken_by_nsmux(&self) -> bool {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), scratch());
        let cluster = json!({
            "server": format!("https://{}", listener.local_addr().unwrap()),
            "tls-server-name": "api.cluster.test",
            "certificate-authority": "ca.crt",
        });
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
        });
        fs::write(folder.join("ca.crt"), &self.trusted).unwrap();
        fs::write(folder.join("config"), kubeconfig.to_string()).unwrap();
        let mut command = with_kubeconfig(Nsmux::binary(), &folder.join("config"));
        let nsmux = Process::spawn(command.arg("namespaces"));
        tokio::select! {
            biased;
            accepted = listener.accept() => self.server().accept(accepted.unwrap().0).await.is_ok(),
            output = nsmux.output() => {
                assert!(output.stderr.contains("no PEM certificate"), "{output:?}");
                false
            }
        }
    }
}

#[tokio::test]
async fn no_chain_is_taken_that_go_refuses_and_few_are_refused_that_it_takes() {
    let printed = run(&mut isolated(installed("oracles/chains"))).await.ok();
    let verdicts = (printed.lines()).map(|line| serde_json::from_str::<Verdict>(line).unwrap());
    let judged = stream::iter(verdicts).map(async |it| (it.is_taken_by_nsmux().await, it));
    let judged: Vec<_> = judged.buffered(4).collect().await;

    let (mut only_nsmux, mut only_go) = (Vec::new(), BTreeSet::new());
    for (is_taken, it) in &judged {
        match (is_taken, it.refusal.as_str()) {
            (true, "") => {}
            (true, refusal) => only_nsmux.push((&it.r#trait, &it.place, refusal)),
            (false, "") => _ = only_go.insert((it.r#trait.as_str(), it.place.as_str())),
            (false, _) => {}
        }
    }
    let taken = judged.iter().filter(|(is_taken, _)| *is_taken).count();
    println!(
        "{} chains, {taken} taken, {} by Go alone",
        judged.len(),
        only_go.len()
    );
    assert!(only_nsmux.is_empty(), "{only_nsmux:#?}\n{only_go:?}");
    let known = (ONLY_GO_TAKES.iter())
        .flat_map(|(name, places)| places.iter().map(move |place| (*name, *place)));
    assert_eq!(only_go, known.collect());
}
