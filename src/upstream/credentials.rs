//! nsmux's own identity towards the API server.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use http::{HeaderMap, HeaderValue, Request, Response, header::AUTHORIZATION};
use http_body_util::Empty;
use kube_client::{
    Config,
    client::{AuthError, ConfigExt, middleware::AuthLayer},
    config::AuthInfo,
};
use parking_lot::Mutex;
use tower::{Layer, ServiceExt, service_fn};

use super::{BoxError, dial::Tls};

/// How long a token that was read from a file is used before the file is read again.
const TOKEN_FILE_AGE: Duration = Duration::from_secs(1);

pub struct Credentials {
    authorization: Authorization,
    impersonation: HeaderMap,
    /// Presents the client certificate, if there is one.
    pub tls: Option<Tls>,
}

enum Authorization {
    None,
    File(TokenFile),
    /// An inline token, a password, an exec plugin or an auth provider.
    Kube(AuthLayer),
}

impl Credentials {
    /// Reads files and runs plugins, on a thread where that may block.
    pub async fn load(config: Arc<Config>) -> anyhow::Result<Self> {
        let impersonation = config.extra_headers_layer().map_err(explain)?;
        let impersonation = impersonation
            .layer(service_fn(headers_of))
            .oneshot(Request::default())
            .await
            .map_err(anyhow::Error::from_boxed)?
            .into_body();
        tokio::task::spawn_blocking(move || {
            let authorization = match token_file(&config.auth_info) {
                Some(path) => Authorization::File(TokenFile::open(path)?),
                None => (config.auth_layer().map_err(explain)?)
                    .map_or(Authorization::None, Authorization::Kube),
            };
            let mut config = Config::clone(&config);
            if !matches!(authorization, Authorization::None) {
                // kube would run the plugin a second time, in search of a certificate.
                config.auth_info.exec = None;
                config.auth_info.auth_provider = None;
            }
            Ok(Self {
                authorization,
                impersonation,
                tls: tls(&config)?,
            })
        })
        .await?
    }

    /// The current value of the Authorization header.
    pub async fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        match &self.authorization {
            Authorization::None => Ok(None),
            Authorization::File(file) => Ok(Some(file.header())),
            Authorization::Kube(layer) => {
                let service = layer.layer(service_fn(headers_of));
                let headers = service.oneshot(Request::default()).await.map_err(
                    |error: BoxError| match error.downcast::<AuthError>() {
                        Ok(error) => explain(kube_client::Error::Auth(*error)),
                        Err(error) => anyhow!("{error}"),
                    },
                )?;
                Ok(headers.into_body().remove(AUTHORIZATION))
            }
        }
    }

    /// The `Impersonate-*` headers that the kubeconfig asks for.
    pub fn impersonation(&self) -> &HeaderMap {
        &self.impersonation
    }

    pub fn has_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(Tls::has_certificate)
    }
}

/// TLS that presents no client certificate. It is built afresh, not cloned, because a resumed
/// session would carry the identity of the connection that began it.
pub fn anonymous_tls(config: &Config) -> anyhow::Result<Option<Tls>> {
    let mut config = config.clone();
    config.auth_info = AuthInfo::default();
    tls(&config)
}

/// As in client-go, a token file wins over an inline token, since only the file can rotate.
pub fn token_file(user: &AuthInfo) -> Option<&Path> {
    let path = user.token_file.as_ref().filter(|path| !path.is_empty());
    path.map(Path::new)
}

fn tls(config: &Config) -> anyhow::Result<Option<Tls>> {
    if config.cluster_url.scheme_str() != Some("https") {
        return Ok(None);
    }
    let client = config.rustls_client_config().map_err(explain)?;
    Ok(Some(Tls::new(client)))
}

/// The end of a kube middleware stack, for learning what the stack adds to a request.
async fn headers_of(
    request: Request<Empty<bytes::Bytes>>,
) -> Result<Response<HeaderMap>, BoxError> {
    Ok(Response::new(request.into_parts().0.headers))
}

/// kube's messages quote a plugin's output, which may hold a token.
fn explain(error: kube_client::Error) -> anyhow::Error {
    match error {
        kube_client::Error::Auth(AuthError::AuthExecRun { cmd, out }) => anyhow!(
            "the credential plugin {cmd} failed ({}): {}",
            out.status,
            String::from_utf8_lossy(&out.stderr).trim()
        ),
        kube_client::Error::Auth(AuthError::AuthExecParse(_)) => {
            anyhow!("the credential plugin did not print an ExecCredential")
        }
        kube_client::Error::Auth(AuthError::AuthExecStart(error)) => {
            anyhow!("the credential plugin cannot be started: {error}")
        }
        error => anyhow!("{error}"),
    }
}

/// Unlike kube's, this one trims the file's last newline and sees a rotation at once.
struct TokenFile {
    path: PathBuf,
    last: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    fn open(path: &Path) -> anyhow::Result<Self> {
        let header = read_bearer(path)
            .with_context(|| format!("cannot read the token file {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            last: Mutex::new((header, Instant::now())),
        })
    }

    fn header(&self) -> HeaderValue {
        let (header, read_at) = &mut *self.last.lock();
        if read_at.elapsed() > TOKEN_FILE_AGE {
            *read_at = Instant::now();
            // The file may be missing or empty for a moment while it is replaced.
            if let Ok(fresh) = read_bearer(&self.path) {
                *header = fresh;
            }
        }
        header.clone()
    }
}

fn read_bearer(path: &Path) -> anyhow::Result<HeaderValue> {
    let token = std::fs::read_to_string(path)?;
    anyhow::ensure!(!token.trim().is_empty(), "it is empty");
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| anyhow!("it holds more than one line"))?;
    header.set_sensitive(true);
    Ok(header)
}
