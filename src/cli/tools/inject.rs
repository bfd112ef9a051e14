use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{
    Args, Command,
    builder::{BoolishValueParser, NonEmptyStringValueParser},
};

use super::{
    input::{Granted, Manifests},
    output::{self, quoted},
};
use crate::{
    config::{self, Fallback, Settings},
    manifests::{
        self, Admin, Document, Injected, Injection, Move, Next, Part, Quantities, Resources,
        Sidecar,
    },
};

/// The image that was built with this binary. Only `release/compile` knows one.
const RELEASE_IMAGE: Option<&str> = option_env!("NSMUX_RELEASE_IMAGE");

#[derive(Args)]
pub struct Inject {
    #[command(flatten)]
    manifests: Manifests,

    /// The sidecar's image
    #[arg(long, env = "NSMUX_IMAGE", value_parser = NonEmptyStringValueParser::new())]
    #[arg(default_value = RELEASE_IMAGE, required = RELEASE_IMAGE.is_none())]
    image: String,

    /// Move what needs an administrator, such as CRDs, into this file
    #[arg(long, value_name = "FILE", group = "administrator")]
    admin_output: Option<PathBuf>,

    /// Split as --admin-output does, write no file, and print this part
    #[arg(long, group = "administrator")]
    pub part: Option<Part>,

    /// Move the CRDs on into this file, so that the administrator's is short
    #[arg(long, value_name = "FILE", requires = "admin_output")]
    crd_output: Option<PathBuf>,

    #[command(flatten)]
    granted: Granted,

    /// Go on if a namespaced kind that the operator may watch is withheld, as it does not use it
    #[arg(long)]
    assume_optional: bool,

    /// Move one of the vendor's namespaces elsewhere than to --namespace
    #[arg(long = "move", value_name = "OLD=NEW")]
    moves: Vec<Move>,

    /// What tells this install from others in its namespace [default: its shortest workload's]
    #[arg(long, value_parser = manifests::install_name)]
    name: Option<String>,

    /// Leave the Roles to the administrator too [default: true]
    #[arg(long, requires = "administrator", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    admin_roles: Option<bool>,

    /// Give the administrator no ValidatingAdmissionPolicy, for clusters before 1.30
    #[arg(long, requires = "administrator")]
    no_policies: bool,

    /// Let the sidecar answer for the cluster-scoped kinds that are withheld [default: true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    stand_ins: Option<bool>,

    /// Report all that is withheld, who asked for it, and how to uninstall
    #[arg(long)]
    pub verbose: bool,

    /// Fail, and write nothing, if anything is withheld that has no stand-in
    #[arg(long)]
    strict: bool,

    /// The sidecar's requests, or none [default: cpu=10m,memory=32Mi, within the pod's class]
    #[arg(long, value_name = "cpu=N,memory=N")]
    sidecar_requests: Option<Quantities>,

    /// The sidecar's limits, or none [default: the pod's largest, if all its containers have one]
    #[arg(long, value_name = "cpu=N,memory=N")]
    sidecar_limits: Option<Quantities>,

    /// Leave the UID and the seccomp profile to OpenShift, and keep its service-ca.crt
    #[arg(long)]
    openshift: bool,

    /// Add an ordinary container, for clusters before 1.29, in place of a native sidecar
    #[arg(long)]
    ordinary_container: bool,

    /// The sidecar takes the first two ports from here that the pod does not name
    #[arg(long, default_value_t = 8001, value_parser = clap::value_parser!(u16).range(1024..))]
    port: u16,

    /// Another flag for the sidecar's `serve`, as in --serve-arg=--order=strict
    #[arg(long = "serve-arg", value_name = "FLAG", allow_hyphen_values = true)]
    serve_args: Vec<String>,

    #[command(flatten)]
    config: config::Options,
}

impl Inject {
    pub fn run(self, root: Command) -> anyhow::Result<()> {
        let paths = Vec::from_iter(self.crd_output.iter().chain(&self.admin_output));
        if let Some(path) = paths.iter().find(|path| self.manifests.includes(path)) {
            bail!("the output would overwrite the input {}", path.display());
        }
        ensure!(
            self.crd_output.is_none() || self.crd_output != self.admin_output,
            "--crd-output and --admin-output name the same file"
        );
        let injected = self.inject(root, || self.manifests.read())?;
        let has_crds = injected.for_admin.iter().any(manifests::is_definition);
        let has_others = !injected.for_admin.iter().all(manifests::is_definition);
        // kubectl refuses a file without objects.
        let files = [
            self.crd_output.as_ref().filter(|_| has_crds),
            (self.admin_output.as_ref()).filter(|_| has_others || self.crd_output.is_none()),
        ];
        let files = Vec::from_iter(files.iter().flatten().map(|it| it.display().to_string()));
        let rerun = with_administrator();
        let next = match (&self.admin_output, self.part) {
            (Some(_), _) => Next::Apply(&files),
            (None, Some(_)) => Next::ApplyPart,
            (None, None) => Next::Rerun(&rerun),
        };
        output::print_report(&injected.report.text(next, self.verbose));
        self.enforce_strict(&injected)?;
        let heading = injected.report.heading(next);
        let (chosen, mut for_admin) = injected.choose(self.part);
        let yaml = match self.part {
            Some(Part::Admin | Part::All) => under_report(&heading, &chosen)?,
            Some(Part::Tenant) | None => manifests::write(&chosen)?,
        };
        if let Some(path) = &self.crd_output {
            let crds = for_admin.extract_if(.., |one| manifests::is_definition(one));
            write_admin_output(path, "", &Vec::from_iter(crds))?;
        }
        if let Some(path) = &self.admin_output {
            write_admin_output(path, &heading, &for_admin)?;
        }
        output::print(yaml)
    }

    /// Calls `read` only once the settings are known to be good, since it may wait for a pipe.
    pub fn inject(
        &self,
        root: Command,
        read: impl FnOnce() -> anyhow::Result<Vec<Document>>,
    ) -> anyhow::Result<Injected> {
        check_serve_args(&self.serve_args, root)?;
        let home = self.manifests.namespace.as_deref();
        let settings = Settings::load(&self.config, &Fallback::from_env(home))?;
        let has_admin = self.admin_output.is_some() || self.part.is_some();
        let injection = Injection {
            settings: &settings,
            home,
            assumes_optional: self.assume_optional,
            moves: &self.moves,
            name: self.name.as_deref(),
            grants: self.granted.names(),
            sidecar: Sidecar {
                image: self.image.clone(),
                native: !self.ordinary_container,
                port: self.port,
                serve_args: self.serve_args.clone(),
                resources: Resources {
                    requests: self.sidecar_requests.clone(),
                    limits: self.sidecar_limits.clone(),
                },
                openshift: self.openshift,
            },
            admin: has_admin.then_some(Admin {
                roles: self.admin_roles.unwrap_or(true),
                part: self.part,
                policies: !self.no_policies && !self.ordinary_container,
            }),
            stand_ins: self.stand_ins.unwrap_or(true),
        };
        injection.run(read()?)
    }

    pub fn enforce_strict(&self, injected: &Injected) -> anyhow::Result<()> {
        ensure!(
            !(self.strict && injected.report.withholds()),
            "--strict: something is withheld, so nothing was written"
        );
        Ok(())
    }
}

/// This run's command line, with the options for a tenant who holds only `admin`.
fn with_administrator() -> Vec<String> {
    let given = env::args_os().skip(2);
    let given = given.map(|arg| quoted(&arg.to_string_lossy()));
    let first = "nsmux inject --admin-output admin.yaml".to_owned();
    [first].into_iter().chain(given).collect()
}

/// A slip here would otherwise show as a pod that never starts, or as a set without its Roles.
fn check_serve_args(args: &[String], root: Command) -> anyhow::Result<()> {
    let of_sets = config::Options::augment_args(Command::new("sets"));
    let of_sets = of_sets.get_arguments().filter_map(|arg| arg.get_long());
    let taken: Vec<&str> = of_sets.chain(Sidecar::OWN_FLAGS).collect();
    for flag in args.iter().filter_map(|arg| arg.split('=').next()) {
        if flag
            .strip_prefix("--")
            .is_some_and(|flag| taken.contains(&flag))
        {
            bail!("--serve-arg: inject sets {flag} itself; see nsmux inject --help");
        }
    }
    if args.is_empty() {
        return Ok(());
    }
    let serve = ["nsmux", "serve", "--tls"].into_iter();
    match root.try_get_matches_from(serve.chain(args.iter().map(String::as_str))) {
        Ok(_) => Ok(()),
        Err(error) => Err(anyhow!("--serve-arg: {}", output::reason(&error))),
    }
}

/// The documents, after the report as a comment. Empty if there are none.
fn under_report(report: &str, documents: &[Document]) -> anyhow::Result<String> {
    let lines = report.lines().filter(|_| !documents.is_empty());
    let comment = lines.map(|line| format!("# {line}").trim_end().to_owned() + "\n");
    Ok(String::from_iter(comment) + &manifests::write(documents)?)
}

fn write_admin_output(path: &Path, report: &str, documents: &[Document]) -> anyhow::Result<()> {
    let name = path.display();
    if documents.is_empty() && path.exists() {
        // A second run finds nothing left to move, and must not wipe out what the first one moved.
        output::print_notes([format!(
            "nothing belongs in {name}, which is left as it was"
        )]);
        return Ok(());
    } else if documents.is_empty() {
        output::print_notes([format!("nothing belongs in {name}, which is empty")]);
    }
    fs::write(path, under_report(report, documents)?)
        .with_context(|| format!("cannot write {name}"))
}
