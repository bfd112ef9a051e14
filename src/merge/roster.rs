//! Which namespaces of a set are merged for one resource, when forbidden ones are to be skipped.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Members, Namespace};

/// What a probe found that a namespace allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Nothing,
    List,
    ListAndWatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// Neither merged nor known to be forbidden, so no list can be served yet.
    Untested,
    Served(Access),
    /// Still merged: a client takes a leave for deletion, so a passing 403 must not cause one.
    Refused {
        since: Instant,
    },
    Skipped,
}

pub struct Roster {
    grace: Duration,
    standings: BTreeMap<Namespace, Standing>,
}

impl Roster {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            standings: BTreeMap::new(),
        }
    }

    /// Follows the configured set. Namespaces in `served` need no test.
    pub fn want(&mut self, wanted: &Members, served: &Members) {
        self.standings
            .retain(|namespace, _| wanted.contains(namespace));
        for namespace in wanted.iter() {
            let standing = if served.contains(namespace) {
                Standing::Served(Access::List)
            } else {
                Standing::Untested
            };
            self.standings.entry(namespace.clone()).or_insert(standing);
        }
    }

    pub fn handle_refusal(&mut self, namespace: &Namespace, now: Instant) {
        if let Some(standing @ Standing::Served(_)) = self.standings.get_mut(namespace) {
            *standing = Standing::Refused { since: now };
        }
    }

    pub fn handle_probes(&mut self, found: &[(Namespace, Access)], now: Instant) {
        // An account that may watch nowhere still gets its lists.
        let watches = found
            .iter()
            .any(|(_, access)| *access == Access::ListAndWatch)
            || self
                .standings
                .values()
                .any(|standing| *standing == Standing::Served(Access::ListAndWatch));
        for (namespace, access) in found {
            let Some(standing) = self.standings.get_mut(namespace) else {
                continue;
            };
            let enough = *access == Access::ListAndWatch || (*access == Access::List && !watches);
            *standing = match *standing {
                _ if enough => Standing::Served(*access),
                Standing::Served(_) => Standing::Refused { since: now },
                Standing::Refused { since } if now < since + self.grace => {
                    Standing::Refused { since }
                }
                _ => Standing::Skipped,
            };
        }
    }

    pub fn members(&self) -> Members {
        Members::new(
            self.having(|standing| {
                matches!(standing, Standing::Served(_) | Standing::Refused { .. })
            })
            .collect(),
        )
    }

    pub fn skipped(&self) -> impl Iterator<Item = Namespace> {
        self.having(|standing| standing == Standing::Skipped)
    }

    pub fn untested(&self) -> impl Iterator<Item = Namespace> {
        self.having(|standing| standing == Standing::Untested)
    }

    /// The namespaces whose access has to be probed.
    pub fn in_doubt(&self) -> impl Iterator<Item = Namespace> {
        self.having(|standing| !matches!(standing, Standing::Served(_)))
    }

    fn having(&self, test: impl Fn(Standing) -> bool) -> impl Iterator<Item = Namespace> {
        let chosen = self
            .standings
            .iter()
            .filter(move |(_, standing)| test(**standing));
        chosen.map(|(namespace, _)| namespace.clone())
    }
}
