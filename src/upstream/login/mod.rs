//! nsmux's own identity towards the API server, kept current.

mod credentials;
mod identity;
mod oidc;
mod plugin;

use std::{
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, ensure};
use http::HeaderValue;
use parking_lot::Mutex;

use self::credentials::Credentials;
pub use self::oidc::finish_saving_login;
use super::{
    dial::Dialer,
    error::SendError,
    kubeconfig::{User, unusable},
    pool::Pool,
    source::Source,
};

/// How long what was read from files is used before they are looked at again.
const FILE_AGE: Duration = Duration::from_secs(1);
/// The least time between two runs of a plugin that fails, or whose credentials are of no use.
const RENEWAL_PAUSE: Duration = Duration::from_secs(2);

pub struct Login {
    pub fingerprint: String,
    source: Arc<Source>,
    dialer: Arc<Dialer>,
    /// With the time when the files were last looked at.
    session: Mutex<(Arc<Session>, Instant)>,
    /// Held during a renewal, so that all who wait share one.
    renewal: tokio::sync::Mutex<Renewal>,
}

/// Credentials, and the connections that were made with them.
pub struct Session {
    pub user: User,
    credentials: Credentials,
    pub pool: Arc<Pool>,
}

#[derive(Default)]
struct Renewal {
    /// Whose the first credentials were. All later ones must be the same user's.
    holder: Option<String>,
    /// Of the kubeconfig's files, when they were last parsed.
    stamps: Vec<Option<(u64, u64, i64, i64)>>,
    /// When a refusal or a failure last led to one.
    forced: Option<Instant>,
    failure: Option<Arc<str>>,
    /// What was last logged about the kubeconfig.
    complaint: Option<String>,
}

impl Session {
    pub fn authorization(&self) -> Option<&HeaderValue> {
        self.credentials.authorization.as_ref()
    }

    pub fn bearer_token(&self) -> Option<&str> {
        self.credentials.bearer_token()
    }

    pub fn has_certificate(&self) -> bool {
        self.credentials.certificate.is_some()
    }
}

impl Login {
    pub async fn start(source: Arc<Source>, dialer: Arc<Dialer>) -> anyhow::Result<Arc<Self>> {
        let user = source.user.clone();
        // In a task, because a start that is interrupted must not cut a login short.
        let task = tokio::spawn({
            let source = source.clone();
            async move { obtain(&source.user, &source).await }
        });
        let credentials = task.await??;
        let pool = Pool::new(
            dialer.clone(),
            dialer.tls(credentials.certificate.as_ref())?,
        );
        let fingerprint = identity::fingerprint(&source, &credentials);
        let renewal = Renewal {
            holder: identity::holder(&credentials),
            ..Renewal::default()
        };
        let session = Session {
            user,
            credentials,
            pool,
        };
        Ok(Arc::new(Self {
            fingerprint,
            source,
            dialer,
            session: Mutex::new((Arc::new(session), Instant::now())),
            renewal: renewal.into(),
        }))
    }

    /// As it stands, expired or not.
    pub fn latest(&self) -> Arc<Session> {
        self.session.lock().0.clone()
    }

    pub async fn current(self: &Arc<Self>) -> Result<Arc<Session>, SendError> {
        match self.fresh() {
            Some(session) => Ok(session),
            None => self.renew(None).await,
        }
    }

    /// Runs no plugin, which could open a browser while nobody is there.
    pub async fn follow_files(self: &Arc<Self>) {
        if !self.source.files.is_empty() && !self.latest().user.is_issued() {
            // A failure is logged.
            let _ = self.current().await;
        }
    }

    /// Looks for other credentials after the server refused these, and tells whether there are any.
    pub async fn replace(self: &Arc<Self>, refused: &Arc<Session>) -> bool {
        let session = self.renew(Some(refused.clone())).await;
        session.is_ok_and(|session| {
            session.authorization() != refused.authorization()
                || !Arc::ptr_eq(&session.pool, &refused.pool)
        })
    }

    fn fresh(&self) -> Option<Arc<Session>> {
        let (session, checked) = &*self.session.lock();
        let is_fresh = checked.elapsed() < FILE_AGE && !session.credentials.have_expired();
        is_fresh.then(|| session.clone())
    }

    /// In a task, because a request that is cancelled must not cut a login short.
    async fn renew(
        self: &Arc<Self>,
        refused: Option<Arc<Session>>,
    ) -> Result<Arc<Session>, SendError> {
        let task = tokio::spawn(self.clone().renew_in_turn(refused));
        (task
            .await
            .unwrap_or_else(|_| Err("nsmux is shutting down".into())))
        .map_err(SendError::Credentials)
    }

    async fn renew_in_turn(
        self: Arc<Self>,
        refused: Option<Arc<Session>>,
    ) -> Result<Arc<Session>, Arc<str>> {
        let mut renewal = self.renewal.lock().await;
        let old = self.latest();
        let is_paused = renewal
            .forced
            .is_some_and(|at| at.elapsed() < RENEWAL_PAUSE);
        let is_refused = !is_paused && refused.is_some_and(|refused| Arc::ptr_eq(&refused, &old));
        if !is_refused && let Some(session) = self.fresh() {
            return Ok(session);
        }
        let user = renewal.changed_user(&self.source, is_refused);
        let user = user.filter(|user| *user != old.user);
        let is_due = match renewal.failure {
            Some(_) => !is_paused,
            None => is_refused || !old.user.is_issued() || old.credentials.have_expired(),
        };
        if is_due || user.is_some() {
            let outcome = self.succeed(&old, user, &mut renewal).await;
            if is_refused || outcome.is_err() {
                renewal.forced = Some(Instant::now());
            }
            let failure = outcome.err().map(|error| format!("{error:#}").into());
            if let Some(new) = failure.as_ref().filter(|_| failure != renewal.failure) {
                tracing::warn!("cannot renew the credentials: {new}");
            }
            renewal.failure = failure;
        }
        self.session.lock().1 = Instant::now();
        // A file may be missing for a moment, so old credentials serve for as long as they last.
        let session = self.latest();
        match &renewal.failure {
            Some(failure) if session.credentials.have_expired() => Err(failure.clone()),
            _ => Ok(session),
        }
    }

    async fn succeed(
        &self,
        old: &Session,
        new_user: Option<User>,
        renewal: &mut Renewal,
    ) -> anyhow::Result<()> {
        let is_new_login = new_user.is_some();
        let user = new_user.unwrap_or_else(|| old.user.clone());
        let outcome = obtain(&user, &self.source).await;
        if let Ok(credentials) = &outcome {
            renewal.check_holder(credentials)?;
        }
        let credentials = outcome.as_ref().unwrap_or(&old.credentials).clone();
        // A certificate is bound to its connections; a token is not.
        let pool = match credentials.certificate == old.credentials.certificate {
            true => old.pool.clone(),
            false => {
                let tls = self.dialer.tls(credentials.certificate.as_ref())?;
                Pool::new(self.dialer.clone(), tls)
            }
        };
        if is_new_login && credentials != old.credentials {
            tracing::info!("took up new credentials from {}", self.source.origin);
        }
        self.session.lock().0 = Arc::new(Session {
            user,
            credentials,
            pool,
        });
        outcome.map(drop)
    }
}

impl Renewal {
    /// Clients were let in as one user, and the cache holds what that user may read.
    fn check_holder(&mut self, credentials: &Credentials) -> anyhow::Result<()> {
        let Some(new) = identity::holder(credentials) else {
            return Ok(());
        };
        let first = self.holder.get_or_insert_with(|| new.clone());
        ensure!(
            *first == new,
            "nsmux began with {first}, and would now get {new}; restart nsmux to follow it"
        );
        Ok(())
    }

    /// The user as the kubeconfig has it now, if that may have changed.
    fn changed_user(&mut self, source: &Source, is_refused: bool) -> Option<User> {
        let stamp =
            |file: std::fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let files = source.files.iter();
        let stamps: Vec<_> = files.map(|file| file.metadata().ok().map(stamp)).collect();
        if std::mem::replace(&mut self.stamps, stamps) == self.stamps && !is_refused {
            return None;
        }
        let user = source.reread_user();
        let complaint = user.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(new) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::warn!("keeping the credentials in use: {new}");
        }
        self.complaint = complaint;
        user.ok()
    }
}

async fn obtain(user: &User, source: &Source) -> anyhow::Result<Credentials> {
    let obtain = async {
        let mut credentials = Credentials::read(user)?;
        if let Some(plugin) = &user.plugin {
            credentials = plugin::run(plugin, source).await?;
        }
        if let Some(oidc) = &user.oidc {
            credentials = Credentials {
                certificate: credentials.certificate,
                ..oidc::credentials(oidc, source).await?
            };
        }
        if let Some(given) = source.cluster.url_credentials() {
            credentials.authorization = Some(credentials::basic(&given)?);
        }
        // Or the issuer would be asked for every request.
        if credentials.have_expired() {
            credentials.expires = Some(SystemTime::now() + RENEWAL_PAUSE);
        }
        anyhow::Ok(credentials)
    };
    obtain.await.with_context(|| match &user.defined {
        Some((name, file)) => format!("{}: user {name:?}", unusable(file)),
        None => format!("cannot use {}", source.origin),
    })
}
