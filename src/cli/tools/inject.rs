use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, Command, builder::NonEmptyStringValueParser};

use super::{
    input::Manifests,
    output::{self, quoted},
};
use crate::{
    config::{self, Fallback, Settings},
    manifests::{
        self, Admin, Document, Injected, Injection, Next, Part, Quantities, Resources, Sidecar,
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

    /// Leave the Roles to the administrator too, and all objects in namespaces that are not yours
    #[arg(long, requires = "administrator")]
    admin_roles: bool,

    /// Give the administrator no ValidatingAdmissionPolicy, for clusters before 1.30
    #[arg(long, requires = "administrator")]
    no_policies: bool,

    /// Let the sidecar answer for the cluster-scoped kinds that a program only reads
    #[arg(long)]
    stand_ins: bool,

    /// Fail, and write nothing, if any rule is dropped
    #[arg(long)]
    strict: bool,

    /// The sidecar's requests, or none [default: cpu=10m,memory=32Mi]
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
        if let Some(path) = &self.admin_output
            && self.manifests.includes(path)
        {
            bail!(
                "--admin-output would overwrite the input {}",
                path.display()
            );
        }
        let injected = self.inject(root, || self.manifests.read())?;
        let report = match (&self.admin_output, self.part) {
            (Some(path), _) => {
                (injected.report).text(Next::Apply(&quoted(&path.to_string_lossy())))
            }
            (None, Some(_)) => injected.report.text(Next::ApplyPart),
            (None, None) => {
                (injected.report).text(Next::Rerun(&with_administrator(self.stand_ins)))
            }
        };
        output::print_report(&report);
        self.enforce_strict(&injected)?;
        let (chosen, for_admin) = injected.choose(self.part);
        let yaml = match self.part {
            Some(Part::Admin | Part::All) => under_report(&report, &chosen)?,
            Some(Part::Tenant) | None => manifests::write(&chosen)?,
        };
        if let Some(path) = &self.admin_output {
            write_admin_output(path, &report, &for_admin)?;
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
                roles: self.admin_roles,
                policies: !self.no_policies && !self.ordinary_container,
            }),
            stand_ins: self.stand_ins,
        };
        injection.run(read()?)
    }

    pub fn enforce_strict(&self, injected: &Injected) -> anyhow::Result<()> {
        ensure!(
            !(self.strict && injected.report.drops_rules()),
            "--strict: rules are dropped, so nothing was written"
        );
        Ok(())
    }
}

/// This run's command line, with the options for a tenant who holds only `admin`.
fn with_administrator(has_stand_ins: bool) -> String {
    let given = env::args_os()
        .skip(2)
        .map(|arg| quoted(&arg.to_string_lossy()));
    let stand_ins = if has_stand_ins { "" } else { " --stand-ins" };
    let given = Vec::from_iter(given).join(" ");
    format!("nsmux inject --admin-output admin.yaml --admin-roles{stand_ins} {given}")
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
            "nothing needs an administrator; {name} is left as it was"
        )]);
        return Ok(());
    } else if documents.is_empty() {
        output::print_notes([format!("nothing needs an administrator; {name} is empty")]);
    }
    fs::write(path, under_report(report, documents)?)
        .with_context(|| format!("cannot write {name}"))
}
