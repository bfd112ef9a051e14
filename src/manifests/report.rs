//! `inject`'s report, for the tenant and for the administrator who approves the install.

use indexmap::{IndexMap, IndexSet};

use super::{
    Notes,
    audit::Audit,
    commands::Commands,
    convert::StandIn,
    gate::Withheld,
    promise::Excess,
    sections::{Section, Text, join, quoted},
};

/// The most lines that a list takes without `--verbose`.
const SHORT_LIST: usize = 4;

pub struct Report {
    /// As in "operator in ops".
    pub(super) install: String,
    pub(super) audit: Audit,
    /// None if nothing needs an administrator.
    pub(super) commands: Option<Commands>,
    pub(super) has_objects_for_admin: bool,
    pub(super) record: Record,
}

/// What the steps of a run have to say.
#[derive(Default)]
pub(super) struct Record {
    pub withheld: Withheld,
    /// What an earlier run withheld, by workload.
    pub recalled: Vec<String>,
    pub stand_ins: IndexSet<StandIn>,
    pub guessed: IndexSet<String>,
    pub renamed: Vec<String>,
    pub notes: Notes,
}

/// What the user does next.
#[derive(Clone, Copy)]
pub enum Next<'a> {
    /// Hands these files to an administrator.
    Apply(&'a [String]),
    /// Runs the command of these words, which makes such a file.
    Rerun(&'a [String]),
    /// Has an administrator apply the output for their part.
    ApplyPart,
    /// Gives the function a part.
    ChoosePart,
}

/// What is withheld, as the sidecar logs it and the long report lists it.
pub(super) fn describe(excess: &Excess) -> String {
    match &excess.grant {
        Some(grant) => format!("{} (--grant {})", excess.allows, quoted(grant)),
        None => excess.allows.clone(),
    }
}

impl Report {
    pub fn withholds(&self) -> bool {
        !self.record.withheld.is_empty() || !self.record.recalled.is_empty()
    }

    /// Empty if Roles grant everything, and there is nothing else to say.
    pub fn text(&self, next: Next, is_verbose: bool) -> String {
        self.layout(next, is_verbose).to_string()
    }

    /// The short report and the way to uninstall, for the top of the administrator's file.
    pub fn heading(&self, next: Next) -> String {
        let mut text = self.layout(next, false);
        if let Some(commands) = &self.commands {
            commands.uninstall(&mut text);
        }
        text.to_string()
    }

    pub fn sections(&self, next: Next, is_verbose: bool) -> Vec<Section> {
        self.layout(next, is_verbose).sections
    }

    fn layout(&self, next: Next, is_verbose: bool) -> Text {
        let (mut text, record) = (Text::default(), &self.record);
        let is_eventful = self.has_objects_for_admin
            || self.withholds()
            || !self.audit.findings.is_empty()
            || !(record.stand_ins.is_empty() && record.notes.is_empty());
        if !is_eventful && !is_verbose {
            return text;
        }
        let most = if is_verbose { usize::MAX } else { SHORT_LIST };
        self.audit.verdict(&self.install, &mut text);
        text.warning(|text| match is_verbose {
            true => text.list(
                "Withheld, so that the install cannot:",
                self.withheld_in_full(),
            ),
            false => text.list_up_to(
                most,
                "Withheld; --grant NAME puts one back:",
                self.withheld(),
            ),
        });
        text.list_up_to(
            most,
            "In place of cluster-wide lists, the sidecar shows:",
            self.stand_ins(),
        );
        let guessed = (!record.guessed.is_empty()).then(|| {
            format!(
                "taken to be namespaced, for want of a CRD: {}",
                join(&record.guessed)
            )
        });
        let notes = record.notes.iter().cloned().chain(guessed);
        text.warning(|text| text.list_up_to(most.max(2 * SHORT_LIST), "Notes:", notes));
        if is_verbose {
            text.list("CRDs:", self.audit.crds.iter().cloned());
            text.list(
                "Other objects outside the tenant's namespaces:",
                self.audit.outside.clone(),
            );
            text.list("Renamed for this tenant:", record.renamed.iter().cloned());
        }
        self.advise(&mut text, next);
        if let Some(commands) = self.commands.as_ref().filter(|_| is_verbose) {
            commands.uninstall(&mut text);
        }
        text
    }

    fn withheld(&self) -> Vec<String> {
        let (mut names, mut others) = (IndexSet::new(), Vec::new());
        for excess in self.record.withheld.keys() {
            match &excess.grant {
                Some(grant) => drop(names.insert(quoted(grant))),
                None => others.push(format!("it cannot {}", excess.allows)),
            }
        }
        let names = (!names.is_empty()).then(|| join(names));
        (names
            .into_iter()
            .chain(others)
            .chain(self.record.recalled.clone()))
        .collect()
    }

    fn withheld_in_full(&self) -> Vec<String> {
        let withheld = self.record.withheld.iter();
        let lines =
            withheld.map(|(excess, askers)| format!("{}: {}", describe(excess), join(askers)));
        lines.chain(self.record.recalled.clone()).collect()
    }

    fn stand_ins(&self) -> Vec<String> {
        let mut kinds: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
        for stand_in in &self.record.stand_ins {
            let (answer, kind) = match stand_in {
                StandIn::VirtualNamespaces => ("the set as", "namespaces"),
                StandIn::Empty(kind) => ("no", &*kind.plural),
                StandIn::Named(kind, _) => ("only its own", &*kind.plural),
                StandIn::Static(kind) => ("copies of the input's", &*kind.plural),
            };
            kinds.entry(answer).or_default().insert(kind);
        }
        Vec::from_iter(
            kinds
                .into_iter()
                .map(|(answer, kinds)| format!("{answer} {}", join(kinds))),
        )
    }

    fn advise(&self, text: &mut Text, next: Next) {
        let lacks_admin = self.has_objects_for_admin
            || (self.record.withheld.keys()).any(|it| it.allows.ends_with("administrator's part"));
        match (next, &self.commands) {
            (Next::Apply(files), Some(commands)) => commands.apply("An administrator runs:", files, text),
            (Next::ApplyPart, Some(commands)) => commands.apply(
                "Unless a GitOps tool applies and prunes it, an administrator runs:",
                &["admin.yaml".into()],
                text,
            ),
            (Next::ChoosePart, _) if lacks_admin => text.paragraph(
                "Some of this needs an administrator. Build once with part: admin, and once with part: tenant.",
            ),
            (Next::Rerun(words), _) if lacks_admin => text.command(
                "Some of this needs an administrator. To leave it to one, run:",
                &[words.to_vec()],
            ),
            _ => {}
        }
    }
}
