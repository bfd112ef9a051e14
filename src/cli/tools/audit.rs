use std::{path::PathBuf, process::ExitCode};

use anyhow::anyhow;
use clap::Args;

use super::{
    input::{self, Granted, Manifests},
    output::{self, Format},
};
use crate::manifests::{self, Commands, Labels, Tenancy};

#[derive(Args)]
pub struct Audit {
    /// The administrator's file, and that of its CRDs [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The tenant's namespaces, with those that the install runs in
    #[arg(long, value_name = "NAMES", required = true)]
    namespaces: Vec<String>,

    /// The labels that give the tenant further namespaces, as in tenant=shop
    #[arg(long, value_name = "LABELS")]
    namespace_selector: Option<Labels>,

    #[command(flatten)]
    granted: Granted,

    /// Also list each object outside the tenant's namespaces, and how to uninstall
    #[arg(long)]
    verbose: bool,

    /// How to print the findings
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl Audit {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let names = input::entries("--namespaces", &self.namespaces)?;
        let names = names.iter().map(|name| input::namespace(name));
        let tenancy = Tenancy {
            namespaces: (names.collect::<Result<_, _>>())
                .map_err(|why| anyhow!("--namespaces: {why}"))?,
            selector: self.namespace_selector,
        };
        let mut files = Vec::from_iter(self.files.iter().map(|it| it.display().to_string()));
        if files.is_empty() || files.iter().any(|file| file == "-") {
            files = vec!["FILE".into()];
        }
        let manifests = Manifests {
            files: self.files,
            namespace: None,
        };
        let documents = manifests.read_with(manifests::require_plain)?;
        let audit = manifests::Audit::new(&documents, &tenancy, &self.granted.names())?;
        match self.output {
            Format::Json => output::print_json(&audit)?,
            Format::Table => {
                let commands = Commands::of(&documents, &tenancy);
                output::print(Commands::report(
                    commands.as_ref(),
                    &audit,
                    &files,
                    self.verbose,
                ))?;
            }
        }
        Ok(u8::from(!audit.allowed).into())
    }
}
