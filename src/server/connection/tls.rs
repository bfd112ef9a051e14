//! The certificate of the API listener: nsmux's own, or one from files.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, builder::BoolishValueParser};
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    server::client_certificates::NoClientCertificates,
    state::{Folder, authority::Authority},
    upstream::certificate_pem,
};

#[derive(Args, Clone, Debug)]
#[group(id = "tls-options")]
#[command(next_help_heading = "TLS")]
pub struct Options {
    /// Serve HTTPS and require a token; with false, every local user acts as nsmux [default: true]
    #[arg(long, env = "NSMUX_TLS", value_name = "BOOL", num_args = 0..=1, require_equals = true,
        default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    tls: Option<bool>,

    /// Serve this PEM certificate chain, which should end with its CA, instead of nsmux's own
    #[arg(
        long,
        env = "NSMUX_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(
        long,
        env = "NSMUX_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,

    /// Further host names or addresses under which clients reach nsmux
    #[arg(long, env = "NSMUX_TLS_SAN", value_name = "NAME", value_delimiter = ',', value_parser = name)]
    tls_san: Vec<String>,
}

impl Options {
    pub fn is_on(&self) -> anyhow::Result<bool> {
        let is_on = self.tls != Some(false);
        ensure!(
            is_on || (self.tls_cert.is_none() && self.names().next().is_none()),
            "--tls-cert and --tls-san make no sense with --tls=false"
        );
        Ok(is_on)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.tls_san.iter().filter(|name| !name.is_empty()).cloned()
    }
}

fn name(text: &str) -> Result<String, String> {
    let name = text.trim().trim_matches(['[', ']']).to_lowercase();
    if name.is_empty() || ServerName::try_from(name.trim_start_matches("*.")).is_ok() {
        Ok(name)
    } else {
        Err("expected a host name or an IP address, without scheme or port".into())
    }
}

pub struct Certificates {
    /// The chain and the key, if they come from files that may be replaced.
    files: Option<(PathBuf, PathBuf)>,
    /// Names that clients might verify the certificate by, the best first.
    names: Vec<String>,
    current: RwLock<Arc<Loaded>>,
}

pub struct Loaded {
    pub acceptor: TlsAcceptor,
    /// What clients are to trust.
    pub ca_pem: String,
    /// The name to verify, if that is not the address in the kubeconfig.
    pub server_name: Option<String>,
    leaf: CertificateDer<'static>,
    chain_pem: String,
}

impl Certificates {
    /// `address` is the one that the kubeconfig gives to clients.
    pub fn load(options: &Options, address: IpAddr, folder: &Folder) -> anyhow::Result<Self> {
        let mut names = vec![address.to_string(), "localhost".into()];
        names.extend(options.names());
        let files = options.tls_cert.clone().zip(options.tls_key.clone());
        let loaded = match &files {
            Some((chain, key)) => Loaded::from_files(chain, key, &names)?,
            None => {
                let all = names
                    .iter()
                    .cloned()
                    .chain(["127.0.0.1".into(), "::1".into()]);
                let own = Authority::load_or_create(folder, all.collect())?;
                Loaded {
                    ca_pem: own.ca_certificate,
                    ..Loaded::new(own.certificate, &own.key, &names)?
                }
            }
        };
        Ok(Self {
            files,
            names,
            current: RwLock::new(Arc::new(loaded)),
        })
    }

    pub fn current(&self) -> Arc<Loaded> {
        self.current.read().clone()
    }

    /// Takes up a renewed --tls-cert. After an error the last good one stays in use.
    pub fn reload(&self) -> anyhow::Result<()> {
        if let Some((chain, key)) = &self.files
            && read(chain)? != self.current().chain_pem
        {
            *self.current.write() = Arc::new(Loaded::from_files(chain, key, &self.names)?);
            tracing::info!("serving a new certificate from {}", chain.display());
        }
        Ok(())
    }
}

impl Loaded {
    fn from_files(chain: &Path, key: &Path, names: &[String]) -> anyhow::Result<Self> {
        Self::new(read(chain)?, &read(key)?, names).with_context(|| {
            format!(
                "cannot serve --tls-cert {} with --tls-key {}",
                chain.display(),
                key.display()
            )
        })
    }

    fn new(chain_pem: String, key_pem: &str, names: &[String]) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain_pem.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|_| anyhow!("the certificate is not valid PEM"))?;
        let leaf = chain
            .first()
            .context("there is no PEM certificate")?
            .clone();
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
            .map_err(|_| anyhow!("there is no unencrypted PEM private key"))?;
        let Some(name) = names.iter().find(|name| covers(&leaf, name)) else {
            bail!(
                "the certificate covers none of {}: pass a name that it covers as --tls-san",
                names.join(", ")
            );
        };
        // Written afresh, because the file may hold the key as well.
        let ca_pem = chain.iter().map(|der| certificate_pem(der)).collect();
        let provider = Arc::new(crate::upstream::crypto_provider());
        let refusal = NoClientCertificates(provider.signature_verification_algorithms);
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(refusal))
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            ca_pem,
            server_name: (names.first() != Some(name)).then(|| name.clone()),
            leaf,
            chain_pem,
        })
    }

    pub fn covers(&self, host: &str) -> bool {
        covers(&self.leaf, host)
    }
}

fn covers(leaf: &CertificateDer, host: &str) -> bool {
    match (
        ParsedCertificate::try_from(leaf),
        ServerName::try_from(host),
    ) {
        (Ok(certificate), Ok(name)) => verify_server_name(&certificate, &name).is_ok(),
        _ => false,
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
