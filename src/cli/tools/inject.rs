use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::{Args, Command, builder::NonEmptyStringValueParser};

use super::{input::Manifests, output};
use crate::{
    config::{self, Fallback, Settings},
    manifests::{self, Document, Notes, Sidecar},
};

#[derive(Args)]
pub struct Inject {
    #[command(flatten)]
    manifests: Manifests,

    /// The sidecar's image
    #[arg(long, env = "NSMUX_IMAGE", value_parser = NonEmptyStringValueParser::new())]
    image: String,

    /// Move what needs an administrator, such as CRDs, into this file
    #[arg(long, value_name = "FILE")]
    admin_output: Option<PathBuf>,

    /// Add an ordinary container, for clusters before 1.29, in place of a native sidecar
    #[arg(long)]
    ordinary_container: bool,

    /// The sidecar takes the first two ports from here that no container declares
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
        check_serve_args(&self.serve_args, root)?;
        if let Some(path) = &self.admin_output
            && self.manifests.includes(path)
        {
            bail!(
                "--admin-output would overwrite the input {}",
                path.display()
            );
        }
        let home = self.manifests.namespace.as_deref();
        let settings = Settings::load(&self.config, &Fallback::from_env(home))?;
        let documents = self.manifests.read()?;
        let sidecar = Sidecar {
            image: self.image,
            native: !self.ordinary_container,
            port: self.port,
            serve_args: self.serve_args,
        };
        let mut notes = Notes::new();
        let injected = manifests::inject(documents, &settings, home, &sidecar, &mut notes)?;
        let yaml = match &self.admin_output {
            None => manifests::write(&injected.together(&mut notes))?,
            Some(path) => {
                let (for_user, for_admin) = injected.apart();
                let yaml = manifests::write(&for_user)?;
                notes.insert(write_admin_output(path, &for_admin)?);
                yaml
            }
        };
        output::print_notes(notes);
        output::print(yaml)
    }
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
        Err(error) => {
            let message = error.to_string();
            let reason = message.lines().next().unwrap_or_default();
            Err(anyhow!(
                "--serve-arg: {}",
                reason.trim_start_matches("error: ")
            ))
        }
    }
}

/// Returns what to tell the user.
fn write_admin_output(path: &Path, documents: &[Document]) -> anyhow::Result<String> {
    let name = path.display();
    // A second run finds nothing left to move, and must not wipe out what the first one moved.
    if documents.is_empty() && path.exists() {
        return Ok(format!(
            "nothing needs an administrator; {name} is left as it was"
        ));
    }
    fs::write(path, manifests::write(documents)?)
        .with_context(|| format!("cannot write {name}"))?;
    Ok(match documents.len() {
        0 => format!("nothing needs an administrator; {name} is empty"),
        1 => format!("{name} has 1 object for an administrator to apply first"),
        count => format!("{name} has {count} objects for an administrator to apply first"),
    })
}
