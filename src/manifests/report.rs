//! The one report on an install, for its tenant and for the administrator who approves it.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::{
    Notes,
    document::Document,
    install::Install,
    kinds::{Kinds, is_definition},
    policy,
    rbac::{
        self, Grantee, Remainder, Rights, StandIn,
        audit::{self, Entries},
    },
    sections::{Section, Text},
    webhooks,
};

#[derive(Default)]
pub struct Report {
    title: String,
    /// The set and the workloads' own.
    namespaces: String,
    for_user: Tally,
    for_admin: Tally,
    beyond: Entries,
    within: Entries,
    shared: Vec<String>,
    narrowed: Vec<String>,
    stand_ins: Entries,
    dropped: Entries,
    guessed: IndexSet<String>,
    /// Whether the administrator's file holds the Roles.
    moves_roles: bool,
    pub(super) renamed: Vec<String>,
    /// The selector for what earlier runs left. None if this run changed nothing.
    pub(super) leftovers: Option<String>,
    pub notes: Notes,
}

/// How many objects there are of each kind.
type Tally = IndexMap<String, usize>;

/// What the user does next. The texts are ready for a shell.
#[derive(Clone, Copy)]
pub enum Next<'a> {
    /// Hands this file to an administrator.
    Apply(&'a str),
    /// Runs this command, which makes such a file.
    Rerun(&'a str),
    /// Has an administrator apply the output for their part.
    ApplyPart,
    /// Gives the function a part.
    ChoosePart,
}

impl Report {
    pub(super) fn new(install: &Install, set: BTreeSet<String>, mut notes: Notes) -> Self {
        let of_the_cluster = install
            .namespaces
            .iter()
            .filter(|name| name.starts_with("kube-"));
        notes.extend(of_the_cluster.map(|name| {
            format!("DANGER, {name} counts as the tenant's, and Roles there reach the cluster's own components")
        }));
        Self {
            title: format!(
                "{} in {}, for the set {}",
                install.name,
                install.home,
                join(&set)
            ),
            namespaces: join(&install.namespaces),
            notes,
            ..Self::default()
        }
    }

    pub fn drops_rules(&self) -> bool {
        !self.dropped.is_empty()
    }

    pub(super) fn drop(&mut self, holder: String, rules: Vec<String>) {
        if !rules.is_empty() {
            self.dropped.entry(holder).or_default().extend(rules);
        }
    }

    pub(super) fn add_remainder(&mut self, account: &Grantee, remainder: &Remainder) {
        self.drop(account.to_string(), remainder.dropped());
        let mut kinds: IndexMap<&str, Vec<String>> = IndexMap::new();
        for stand_in in &remainder.stand_ins {
            let (answer, kind) = match stand_in {
                StandIn::VirtualNamespaces => ("only the set", "namespaces".into()),
                StandIn::Empty(kind) => ("none", kind.to_string()),
                StandIn::Named(kind, _) => ("only the install's own", kind.to_string()),
                StandIn::Static(kind) => ("copies of the install's own", kind.to_string()),
            };
            kinds.entry(answer).or_default().push(kind);
        }
        for (answer, kinds) in kinds {
            let lines = self.stand_ins.entry(account.to_string()).or_default();
            lines.push(format!("{}: {answer}", join(&kinds)));
        }
    }

    /// For a subject that the tenant controls, and that no workload with the sidecar runs as.
    pub(super) fn add_bystander(&mut self, subject: &Grantee, lost: &Rights) {
        self.notes.insert(format!(
            "{subject} gets only Roles, since the tenant controls it; without a sidecar, its \
             lists at cluster scope are refused"
        ));
        let lost = lost.iter().map(|right| (right, String::new()));
        self.drop(subject.to_string(), rbac::describe(lost));
    }

    pub(super) fn note_unbindable(&mut self, roles: &[Document]) {
        self.notes.extend(roles.iter().map(|role| {
            format!("{role} is gone, so the operator cannot bind it at run time; --admin-output keeps it")
        }));
    }

    pub(super) fn guess(&mut self, of_rules: IndexSet<String>, input: &[Document], kinds: &Kinds) {
        let unknown = input.iter().filter(|one| kinds.of(one).is_none());
        self.guessed = of_rules;
        self.guessed
            .extend(unknown.map(|one| format!("{}.{}", one.kind(), one.group())));
    }

    /// Reads the finished install. `is_for_admin` says of each document who applies it.
    pub(super) fn audit(
        &mut self,
        documents: &[Document],
        is_for_admin: &[bool],
        install: &Install,
        kinds: &Kinds,
        moves_roles: bool,
    ) -> anyhow::Result<()> {
        self.moves_roles = moves_roles;
        for (document, &is_for_admin) in documents.iter().zip(is_for_admin) {
            let tally = if is_for_admin {
                &mut self.for_admin
            } else {
                &mut self.for_user
            };
            *tally.entry(document.kind().into()).or_default() += 1;
            if install.is_foreign(document) && !kinds.is_cluster_scoped(document) {
                let namespace = document.namespace().unwrap_or_default();
                if !is_for_admin {
                    self.notes.insert(format!(
                        "the output has objects in {namespace}, outside the set; --admin-roles \
                         leaves them to an administrator"
                    ));
                } else if document.group() != rbac::GROUP {
                    self.shared.push(format!("{document} is in {namespace}"));
                }
            }
        }
        let has_policy = documents.iter().any(policy::is_guard);
        self.beyond = audit::beyond(documents, install, has_policy)?;
        self.within = audit::within(documents, install)?;
        self.shared.extend(webhooks::beyond(
            documents.iter().filter(|one| !policy::is_guard(one)),
            install,
            kinds,
        ));
        self.shared.extend(audit::extensions(documents)?);
        for document in documents.iter().filter(|one| install.owns(one)) {
            if webhooks::is_narrowed(document, install) {
                self.narrowed.push(document.to_string());
            }
            if webhooks::is_contested(document) {
                let then = if has_policy {
                    "is refused"
                } else {
                    "would overwrite it"
                };
                self.shared.push(format!(
                    "{document} must keep its name, so only one tenant can have it; another's file {then}"
                ));
            }
        }
        if has_policy {
            self.notes.insert(
                "the admission policy needs Kubernetes 1.30; before that, use --no-policies".into(),
            );
        }
        if moves_roles {
            self.note_custom_kinds(documents, kinds)?;
        }
        Ok(())
    }

    /// The operator is of no use to a tenant who may not create its objects.
    fn note_custom_kinds(&mut self, documents: &[Document], kinds: &Kinds) -> anyhow::Result<()> {
        let added = audit::added_to_admin(documents)?;
        let defined = documents.iter().filter(|one| is_definition(one));
        let defined: Vec<_> = (defined.filter_map(|one| one.name().split_once('.')))
            .filter(|(plural, group)| kinds.by_plural(group, plural).namespaced)
            .collect();
        if !defined.is_empty()
            && !defined
                .iter()
                .any(|(plural, group)| added.allow(group, plural, "create"))
        {
            self.notes.insert(
                "the built-in admin role does not cover the install's custom kinds; \
                 nsmux rbac --resources prints Roles for them"
                    .into(),
            );
        }
        Ok(())
    }

    /// Empty if Roles grant everything, and there is nothing else to say.
    pub fn text(&self, next: Next) -> String {
        let sections = self.sections(next).into_iter();
        Vec::from_iter(sections.map(|section| section.text + "\n")).join("\n")
    }

    pub fn sections(&self, next: Next) -> Vec<Section> {
        let mut text = Text::default();
        let mut first = |what: &str| text.heading(format!("{what}: {}.", tally(&self.for_admin)));
        match next {
            _ if self.for_admin.is_empty() => {}
            Next::Apply(file) => first(&format!("An administrator first applies {file}")),
            Next::ApplyPart => first("An administrator first applies the admin part"),
            Next::Rerun(_) | Next::ChoosePart => {
                first("The output has objects that need an administrator");
            }
        }
        let namespaces = &self.namespaces;
        text.entries(
            &format!("Rights beyond {namespaces}, which no Role there can grant. The tenant can use all that its accounts hold:"),
            &self.beyond,
        );
        text.entries(
            &format!("Rights within {namespaces} that amount to more:"),
            &self.within,
        );
        text.list(
            &format!("Webhooks and policies, narrowed to {namespaces}:"),
            &self.narrowed,
        );
        text.list("Shared with other tenants:", &self.shared);
        text.list(
            "Renamed for this tenant; delete any that an earlier install left under the old name:",
            &self.renamed,
        );
        text.entries(
            "The sidecar answers these lists and watches itself:",
            &self.stand_ins,
        );
        text.warning(|text| {
            text.entries("Will not work, as these rights are dropped:", &self.dropped);
        });
        text.list(
            "Taken to be namespaced; if one is not, add its CRD to the input:",
            (!self.guessed.is_empty())
                .then(|| join(&self.guessed))
                .as_slice(),
        );
        text.warning(|text| text.list("Notes:", &self.notes));
        if text.sections.is_empty() {
            return Vec::new();
        }
        self.advise(&mut text, next);
        let mut head = Text::default();
        let roles = format!("Its Roles apply in the tenant's namespaces: {namespaces}.");
        head.section([self.title.clone(), roles]);
        head.heading(format!("You apply: {}.", tally(&self.for_user)));
        head.sections.extend(text.sections);
        head.sections
    }

    fn advise(&self, text: &mut Text, next: Next) {
        let has_admin = !self.for_admin.is_empty();
        match next {
            Next::Apply(file) if has_admin => {
                // Server-side, because many CRDs are too large for a client-side apply's annotation.
                let apply = format!("kubectl apply --server-side -f {file}");
                let commands = Vec::from_iter([apply].into_iter().chain(self.prune_command()));
                text.list("The administrator runs:", &[commands.join(" && ")]);
            }
            Next::ApplyPart if has_admin => text.list(
                "Unless a GitOps tool prunes that part, the administrator then runs:",
                &self.prune_command(),
            ),
            Next::ChoosePart if has_admin || self.drops_rules() => text.heading(
                "To leave the rest to an administrator, build once with part: admin, and once with part: tenant.".into(),
            ),
            Next::Rerun(command) if has_admin || self.drops_rules() => {
                text.list(
                    "To leave the rest to an administrator, run:",
                    &[command.to_owned()],
                );
            }
            _ => {}
        }
    }

    /// Deletes the rights that an earlier run granted.
    fn prune_command(&self) -> Option<String> {
        let leftovers = self.leftovers.as_ref()?;
        let mut kinds = vec!["clusterroles", "clusterrolebindings"];
        if self.moves_roles {
            kinds.extend(["roles", "rolebindings"]);
        }
        if self.for_admin.contains_key("ValidatingAdmissionPolicy") {
            kinds.extend([
                "validatingadmissionpolicies",
                "validatingadmissionpolicybindings",
            ]);
        }
        let kinds = kinds.join(",");
        Some(format!("kubectl delete {kinds} -A -l '{leftovers}'"))
    }
}

fn tally(tally: &Tally) -> String {
    let counts: Vec<String> = tally
        .iter()
        .map(|(kind, count)| format!("{count} {kind}"))
        .collect();
    if counts.is_empty() {
        "nothing".into()
    } else {
        join(&counts)
    }
}

fn join<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(words.into_iter().map(String::as_str)).join(", ")
}
