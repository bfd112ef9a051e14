//! Lets into `inject`'s output what is harmless or granted, and keeps a record of the rest.

use anyhow::bail;
use indexmap::{IndexMap, IndexSet};

use super::{
    promise::{Excess, Promise, SUBRESOURCES},
    rbac::{Right, Rights, Target},
    sections::{Text, quoted},
};

/// The names that `--grant` gives.
pub type Grants = IndexSet<String>;

/// Checks one of them.
pub fn grant_name(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("it is empty".into()),
        name if name.contains('*') || name == "all" => {
            Err("a grant names one thing, such as read:nodes; the report has the names".into())
        }
        name => Ok(name.into()),
    }
}

pub fn is_granted(excess: &Excess, grants: &Grants) -> bool {
    (excess.grant.as_ref()).is_some_and(|name| grants.contains(name))
}

/// What was kept out of the output, each with who asked for it.
pub type Withheld = IndexMap<Excess, IndexSet<String>>;

pub struct Gate<'a> {
    pub promise: Promise<'a>,
    /// None if the user has asked for these very rights, so that nothing is withheld.
    grants: Option<&'a Grants>,
    /// What wildcards are spelt out as.
    resources: IndexSet<Target>,
    pub withheld: Withheld,
    /// What a program cannot run without: why, and the remedies other than a grant.
    needs: IndexMap<Excess, (String, String)>,
}

impl<'a> Gate<'a> {
    pub fn new(promise: Promise<'a>, grants: Option<&'a Grants>) -> Self {
        let mut resources = promise.known_resources();
        for grant in grants.into_iter().flatten() {
            resources.extend(resources_of(grant, &promise));
        }
        Self {
            promise,
            grants,
            resources,
            withheld: Withheld::new(),
            needs: IndexMap::new(),
        }
    }

    pub fn is_granted(&self, excess: &Excess) -> bool {
        self.grants.is_none_or(|grants| is_granted(excess, grants))
    }

    /// Whether something passes that was judged so.
    pub fn passes(&self, excess: Option<Excess>) -> bool {
        excess.is_none_or(|excess| self.is_granted(&excess))
    }

    /// The same, and records it if not.
    pub fn admits(&mut self, excess: Option<Excess>, asker: &impl ToString) -> bool {
        let refused = excess.filter(|excess| !self.is_granted(excess));
        let record = |excess| self.withhold(excess, asker);
        refused.map(record).is_none()
    }

    pub fn withhold(&mut self, excess: Excess, asker: &impl ToString) {
        let askers = self.withheld.entry(excess).or_default();
        askers.insert(asker.to_string());
    }

    /// Takes something off the record, since the asker gets what it needs in another way.
    pub fn make_up_for(&mut self, excess: &Excess, asker: &impl ToString) {
        if let Some(askers) = self.withheld.get_mut(excess) {
            askers.shift_remove(&asker.to_string());
            if askers.is_empty() {
                self.withheld.shift_remove(excess);
            }
        }
    }

    /// Makes the run fail in the end, when all needs are known.
    pub fn require(&mut self, excess: Excess, need: String, remedy: impl Into<String>) {
        self.needs.entry(excess).or_insert((need, remedy.into()));
    }

    /// The resources that a wildcard covers, as far as we know them.
    pub fn covered_by(&self, wildcard: &Target) -> Vec<Target> {
        let covered = self.resources.iter().filter(|it| wildcard.covers(it));
        covered.cloned().collect()
    }

    /// The same as `spelt`, and records that the rest of each wildcard is withheld.
    pub fn spell_out(&mut self, rights: &Rights, asker: &impl ToString) -> Vec<(Right, bool)> {
        let is_cut = self.grants.is_some();
        let is_own = |group: &str| {
            self.promise
                .kinds
                .own
                .iter()
                .any(|kind| kind.group == group)
        };
        // Within a group of its own, an install means the kinds that it brings.
        let wider =
            rights.filtered(|it| it.target.parts().is_some_and(|(group, ..)| !is_own(group)));
        for right in wider.iter().filter(|it| is_cut && it.target.is_wildcard()) {
            let allows = format!("reach what else the wildcard {} covers", right.target);
            self.withhold(Excess::unbounded(allows), asker);
        }
        self.spelt(rights)
    }

    /// The rights without wildcards, each with whether it was asked for by name. An account could
    /// pass a wildcard on, so no admission policy could fence it.
    pub fn spelt(&self, rights: &Rights) -> Vec<(Right, bool)> {
        if self.grants.is_none() {
            return rights.iter().map(|right| (right.clone(), true)).collect();
        }
        let mut spelt = IndexMap::new();
        for right in rights.iter() {
            let is_named = !right.target.is_wildcard();
            let targets = match is_named {
                true => vec![right.target.clone()],
                false => self.covered_by(&right.target),
            };
            for target in targets {
                for right in (Right {
                    target,
                    ..right.clone()
                })
                .each_verb()
                {
                    *spelt.entry(right).or_insert(false) |= is_named;
                }
            }
        }
        spelt.into_iter().collect()
    }

    pub fn check_needs(&self) -> anyhow::Result<()> {
        if self.needs.is_empty() {
            return Ok(());
        }
        let mut text = Text::default();
        text.paragraph("the install cannot run without these, which are withheld:");
        let mut alike: IndexMap<_, Vec<&Excess>> = IndexMap::new();
        for (excess, need) in &self.needs {
            alike.entry(need).or_default().push(excess);
        }
        for ((need, remedy), excesses) in alike {
            let lines = excesses.iter().map(|excess| match &excess.grant {
                Some(grant) => format!(
                    "--grant {} lets the tenant {}.",
                    quoted(grant),
                    excess.allows
                ),
                None => format!("No grant lets the tenant {}.", excess.allows),
            });
            text.list(need, lines.chain([remedy.clone()]));
        }
        let grants = self.needs.keys().filter_map(|excess| excess.grant.as_ref());
        let flags = Vec::from_iter(grants.map(|grant| format!("--grant={}", quoted(grant))));
        text.command("If the administrator agrees to all of them, add:", &[flags]);
        bail!("{}", text.to_string().trim_end())
    }
}

/// What a grant such as `read:widgets.example.com` names, so that a wildcard can cover it.
fn resources_of(grant: &str, promise: &Promise) -> Vec<Target> {
    let name = grant.split([':', '@']).nth(1).unwrap_or_default();
    let target = Target::parse(name);
    let Some((group, plural, subresource)) = target.parts().filter(|it| !it.1.is_empty()) else {
        return Vec::new();
    };
    if !group.is_empty() && subresource.is_empty() {
        let parts = SUBRESOURCES.map(|part| Target::resource(group, &format!("{plural}/{part}")));
        return [target.clone()].into_iter().chain(parts).collect();
    }
    let built_in = (promise.kinds.in_group("*")).find(|it| group.is_empty() && it.plural == plural);
    vec![built_in.map_or(target.clone(), |kind| Target::resource(&kind.group, name))]
}
