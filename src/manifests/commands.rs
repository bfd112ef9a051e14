//! The commands by which an administrator applies, upgrades and removes an install.

use indexmap::IndexSet;

use super::{
    audit::Audit,
    document::Document,
    guard,
    install::{HOME_LABEL, INSTALL_LABEL, Install, KEPT, REVISION_LABEL},
    kinds::{self, Kinds, is_definition},
    rbac,
    sections::{Text, join, quoted},
    tenancy::Tenancy,
};

/// In the order of their deletion, so that no right outlasts the policy that guards it.
const PRUNED: [&str; 9] = [
    "clusterrolebindings",
    "rolebindings",
    "clusterroles",
    "roles",
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
    "apiservices",
    "ingressclasses",
    "priorityclasses",
];
const POLICIES: [&str; 2] = [
    "validatingadmissionpolicybindings",
    "validatingadmissionpolicies",
];
/// Deleting one of these deletes data, also other tenants'.
const SPARED: [&str; 4] = [
    "customresourcedefinitions.apiextensions.k8s.io",
    "namespaces",
    "persistentvolumeclaims",
    "persistentvolumes",
];

/// A command, in the pieces between which its line may be continued.
type Command = Vec<String>;

pub struct Commands {
    install: Install,
    revision: String,
    pruned: IndexSet<String>,
    /// Whether Roles in the tenant's namespaces are the administrator's to prune.
    prunes_roles: bool,
    /// The commands that put the home namespaces under the webhooks' selector.
    labelling: Vec<Command>,
    has_guard: bool,
    own_kinds: Vec<String>,
    converted_kinds: Vec<String>,
}

impl Commands {
    /// None unless the objects are labelled as one revision of an install of this tenant's. Then
    /// `nsmux check` could not tell them from others' objects, and the labels might prune those.
    pub fn of(documents: &[Document], tenancy: &Tenancy) -> Option<Self> {
        let kinds = Kinds::new(documents).ok()?;
        let install = Install::of(documents.first()?, documents)?;
        let prunable = || documents.iter().filter(|one| !is_definition(one));
        let revisions = IndexSet::<_>::from_iter(prunable().map(|one| one.label(REVISION_LABEL)));
        let revision = revisions.first().copied().unwrap_or(Some("none"))?;
        if !tenancy.holds(&install.home)
            || !documents.iter().all(|one| install.owns(one))
            || revisions.len() > 1
            || revision == KEPT
            || !revision.chars().all(|c| c.is_ascii_alphanumeric())
        {
            return None;
        }
        let others = documents.iter().filter_map(|one| kinds.of(one));
        let others = others.filter(|it| it.group != rbac::GROUP && it.group != kinds::ADMISSION);
        let others =
            others.filter(|it| it.plural != "apiservices" && !PRUNED.contains(&&*it.plural));
        let others = others.filter(|it| kinds.is_built_in(&it.group, &it.plural));
        let others = others
            .map(ToString::to_string)
            .filter(|it| !SPARED.contains(&&**it));
        let fixed = PRUNED.into_iter().chain(POLICIES).map(String::from);
        let has_webhooks = documents.iter().any(kinds::is_webhook_configuration);
        let labelling = tenancy
            .selector
            .iter()
            .filter(|_| has_webhooks)
            .map(|labels| {
                let names = tenancy.namespaces.iter().cloned();
                let words = names.chain(labels.pairs()).map(|word| quoted(&word));
                ["kubectl label namespace".into()]
                    .into_iter()
                    .chain(words)
                    .collect()
            });
        let is_at_home = |one: &Document| one.namespace().is_some_and(|it| tenancy.holds(it));
        let own = kinds.own.iter().filter(|kind| kind.namespaced);
        let converted = documents.iter().filter(|one| kinds::converts(one));
        Some(Self {
            revision: revision.into(),
            pruned: fixed.chain(others).collect(),
            prunes_roles: documents
                .iter()
                .any(|it| rbac::is_binding(it) && is_at_home(it)),
            labelling: labelling.collect(),
            has_guard: documents.iter().any(guard::has_guards_name),
            own_kinds: own.map(|kind| quoted(&kind.to_string())).collect(),
            converted_kinds: converted.map(|one| one.name().into()).collect(),
            install,
        })
    }

    /// With what `inject` knows, and the file does not show.
    pub(super) fn fitted_to(mut self, moves_roles: bool, has_policies: bool) -> Self {
        self.prunes_roles |= moves_roles;
        (self.pruned).retain(|kind| has_policies || !POLICIES.contains(&kind.as_str()));
        self
    }

    /// `audit`'s report on some files, which ends with the commands if they may be applied.
    pub fn report(
        commands: Option<&Self>,
        audit: &Audit,
        files: &[String],
        is_verbose: bool,
    ) -> String {
        let mut text = audit.text(&join(files), is_verbose);
        match commands {
            _ if !audit.allowed => {}
            Some(commands) => {
                commands.apply(
                    "To apply it, and prune what earlier versions left:",
                    files,
                    &mut text,
                );
                if is_verbose {
                    commands.uninstall(&mut text);
                }
            }
            None => text.list(
                "It is not labelled as one install of this tenant's. Before you apply it, see that \
                 nobody else has its CRDs, or these:",
                [Some(join(&audit.outside))
                    .filter(|it| !it.is_empty())
                    .unwrap_or("none".into())],
            ),
        }
        text.to_string()
    }

    pub(super) fn apply(&self, heading: &str, files: &[String], text: &mut Text) {
        let named =
            |flag: &str| Vec::from_iter(files.iter().map(|it| format!("{flag}{}", quoted(it))));
        // Server-side, because many CRDs are too large for a client-side apply's annotation. With
        // force, because an operator takes over fields of its webhooks.
        let apply = "kubectl apply --server-side --force-conflicts";
        let others = format!("'{REVISION_LABEL} notin ({},{KEPT})'", self.revision);
        // kubectl applies what comes before a document that it cannot read, and so might apply a
        // right without its guard.
        let read = [
            vec!["kubectl label --local".into()],
            named("-f "),
            vec!["readable=yes >/dev/null".into()],
        ];
        let commands = [
            vec![[vec!["nsmux check".into()], named("")].concat()],
            Vec::from_iter(self.has_guard.then(|| read.concat())),
            self.labelling.clone(),
            vec![[vec![apply.into()], named("-f ")].concat()],
            vec![self.delete(self.prunes_roles, Some(others))],
        ];
        text.command(heading, &commands.concat());
    }

    pub(super) fn uninstall(&self, text: &mut Text) {
        let mut first = "To uninstall, the tenant first deletes its own part.".to_owned();
        if !self.own_kinds.is_empty() {
            first =
                "To uninstall, the tenant deletes its objects of the install's kinds while the \
                     operator can still run their finalizers, and then its own part."
                    .into();
        }
        let heading = format!("{first} Then the administrator runs this, which spares the CRDs:");
        text.command(&heading, &[self.delete(true, None)]);
        text.list(
            "These CRDs go on calling the tenant's Service for conversion, until the administrator \
             deletes them or gives them to another install:",
            (!self.converted_kinds.is_empty()).then(|| join(&self.converted_kinds)),
        );
    }

    fn delete(&self, is_everywhere: bool, revisions: Option<String>) -> Command {
        let names = Vec::from_iter(self.install.names());
        let install = match names.as_slice() {
            [only] => format!("{INSTALL_LABEL}={only}"),
            names => format!("{INSTALL_LABEL}' in ('{}')'", names.join(",")),
        };
        let selector = [format!("-l {HOME_LABEL}={}", self.install.home), install];
        let selector = Vec::from_iter(selector.into_iter().chain(revisions)).join(",");
        let kinds = Vec::from_iter(self.pruned.iter().map(String::as_str)).join(",");
        let pieces = |text: &str| Vec::from_iter(text.split_inclusive(',').map(String::from));
        let scope = if is_everywhere {
            "-A"
        } else {
            "-n kube-system"
        };
        // The last comma of the selector stands within quotes, where no line can be continued.
        let (head, tail) = selector.split_at(selector.find("'nsmux/").unwrap_or(selector.len()));
        let tail = (!tail.is_empty()).then(|| tail.to_owned());
        let head = [
            vec!["kubectl delete".into(), scope.into()],
            pieces(&kinds),
            pieces(head),
        ];
        head.concat().into_iter().chain(tail).collect()
    }
}
