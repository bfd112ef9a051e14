//! Keeps the files in the state folder true while sets, certificates and tokens change.

use std::{sync::Arc, time::Duration};

use super::guard::Secured;
use crate::{
    sets::Sets,
    state::{
        self, Folder,
        kubeconfig::{Kubeconfig, Tls},
    },
    upstream::{Upstream, certificate_pem},
};

/// Mounted files change by a swap of symlinks, which only polling sees.
const POLL: Duration = Duration::from_secs(2);

pub struct Publisher {
    pub folder: Folder,
    pub url: String,
    pub upstream: Upstream,
    pub sets: Sets,
    /// With nsmux's own token.
    pub tls: Option<(Secured, String)>,
}

impl Publisher {
    /// The kubeconfig comes last, so that whoever waits for it finds the rest.
    pub fn publish(&self) -> anyhow::Result<()> {
        let tls = self.tls.as_ref();
        let certificate = tls.map(|(secured, _)| secured.certificates.current());
        if let Some(((secured, _), certificate)) = tls.zip(certificate.as_ref()) {
            secured.tokens.remember(&self.folder)?;
            let mut bundle = certificate.ca_pem.clone();
            let authorities = self.upstream.authorities();
            bundle.extend(authorities.iter().map(|der| certificate_pem(der)));
            self.folder.publish(state::CA_BUNDLE, &bundle)?;
        }
        let view = self.sets.current();
        let kubeconfig = Kubeconfig {
            url: &self.url,
            namespace: self.upstream.namespace(),
            upstream: self.upstream.context(),
            sets: view.set_names().collect(),
            default_set: view.default_set(),
            tls: tls
                .zip(certificate.as_ref())
                .map(|((_, token), certificate)| Tls {
                    ca_pem: &certificate.ca_pem,
                    server_name: certificate.server_name.as_deref(),
                    token,
                }),
        };
        self.folder.publish(state::KUBECONFIG, &kubeconfig.render())
    }

    fn refresh(&self) -> anyhow::Result<()> {
        let tls = self.tls.as_ref();
        let reloaded = tls.map_or(Ok(()), |(secured, _)| secured.certificates.reload());
        self.publish().and(reloaded)
    }

    pub async fn keep_publishing(self: Arc<Self>) {
        let mut views = self.sets.subscribe();
        let mut logged = None;
        loop {
            tokio::select! {
                Ok(()) = views.changed() => {}
                () = tokio::time::sleep(POLL) => {}
            }
            self.upstream.follow_login().await;
            let this = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || this.refresh()).await else {
                return;
            };
            let problem = outcome.err().map(|error| format!("{error:#}"));
            if let Some(new) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("{new}");
            }
            logged = problem;
        }
    }
}
