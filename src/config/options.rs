//! The flags and variables for sets and kinds, which every subcommand reads alike.

use std::{collections::BTreeSet, path::PathBuf};

use clap::{
    ArgMatches, Args, Command, FromArgMatches, ValueEnum, builder::BoolishValueParser,
    parser::ValueSource,
};

use super::{
    names::{self, Entry},
    problems::{Place, Placed},
    selection::{Choice, Source},
};

#[derive(Args, Clone, Debug, Default)]
#[group(skip)]
#[command(next_help_heading = "Namespaces and kinds")]
pub(super) struct Flags {
    /// The namespaces to merge, separated by commas
    #[arg(long, env = "NSMUX_NAMESPACES", value_name = "NAMES")]
    pub namespaces: Vec<String>,

    /// A file of namespaces, separated by commas or lines; reloaded when it changes
    #[arg(long, env = "NSMUX_NAMESPACES_FILE", value_name = "FILE")]
    pub namespaces_file: Option<PathBuf>,

    /// Follow the namespaces that have these labels; needs list and watch on namespaces
    #[arg(long, env = "NSMUX_NAMESPACE_SELECTOR", value_name = "LABELS")]
    pub namespace_selector: Option<String>,

    /// Follow the namespaces whose names match, as in 'team-*'; needs list and watch on namespaces
    #[arg(long, env = "NSMUX_NAMESPACE_PATTERN", value_name = "GLOB")]
    pub namespace_pattern: Vec<String>,

    /// Serve every namespace from one cluster-wide watch; needs a ClusterRole
    #[arg(long, env = "NSMUX_ALL_NAMESPACES", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub all_namespaces: Option<bool>,

    /// Follow the namespaces where you have rights, as `nsmux namespaces` finds them
    #[arg(long, env = "NSMUX_DISCOVER_NAMESPACES", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub discover_namespaces: Option<bool>,

    /// Namespaces to leave out of the set, by name or glob
    #[arg(long, env = "NSMUX_EXCLUDE_NAMESPACES", value_name = "NAMES")]
    pub exclude_namespaces: Vec<String>,

    /// Namespaces that are always in the set, unless they are excluded
    #[arg(long, env = "NSMUX_INCLUDE_NAMESPACES", value_name = "NAMES")]
    pub include_namespaces: Vec<String>,

    /// Leave out namespaces where the account has no rights at all, and refuse writes outside the set
    #[arg(long, env = "NSMUX_GRANTED_ONLY", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub granted_only: Option<bool>,

    /// A YAML or JSON file of named sets and rules per kind; reloaded when it changes
    #[arg(long, env = "NSMUX_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// What to do about a namespace that answers 403 [default: fail]
    #[arg(
        long,
        env = "NSMUX_ON_FORBIDDEN",
        value_name = "ACTION",
        ignore_case = true
    )]
    pub on_forbidden: Option<OnForbidden>,

    /// Refuse requests that name a namespace outside the set
    #[arg(long, env = "NSMUX_CONFINE", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub confine: Option<bool>,

    /// Answer lists and watches of namespaces with the set
    #[arg(long, env = "NSMUX_VIRTUAL_NAMESPACES", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub virtual_namespaces: Option<bool>,

    /// Cluster-scoped kinds to serve as empty when upstream forbids listing them
    #[arg(long, env = "NSMUX_EMPTY", value_name = "KINDS")]
    pub empty: Vec<String>,

    /// Cluster-scoped objects that make up the lists and watches of their kinds, each read by name
    #[arg(long, env = "NSMUX_NAMES", value_name = "KIND/NAME")]
    pub names: Vec<String>,

    /// A file of cluster-scoped objects to serve when upstream forbids listing their kind
    #[arg(
        id = "static",
        long,
        env = "NSMUX_STATIC",
        value_name = "FILE",
        value_delimiter = ','
    )]
    pub static_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum OnForbidden {
    /// Fail the whole list or watch
    Fail,
    /// Leave the namespace out, with a warning
    Skip,
}

/// What reads the settings. That decides some defaults and remarks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Tool,
    Serve,
    Run,
    /// `kubectl nsmux`, which has a person's defaults.
    Plugin,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub mode: Mode,
    /// What `kubectl nsmux` has discovered, for a context that has no remembered set.
    pub discovered: Vec<String>,
    pub(super) flags: Flags,
    /// The ids of the arguments that came from variables. clap ranks a flag above its own
    /// variable, but `--namespaces-file` must also beat `NSMUX_NAMESPACES`.
    variables: BTreeSet<String>,
}

impl Options {
    /// Whether a flag, a variable or a config file has a say in the default set.
    pub fn chooses_namespaces(&self) -> bool {
        !self.choice().sources.is_empty() || self.flags.config.is_some()
    }

    /// Whether the user has said what is to happen about forbidden namespaces.
    pub fn chooses_on_forbidden(&self) -> bool {
        self.flags.on_forbidden.is_some()
    }

    pub(super) fn virtual_namespaces(&self) -> Option<bool> {
        (self.flags.virtual_namespaces).or((self.mode == Mode::Plugin).then_some(true))
    }

    /// The flag or variable that gave this argument.
    pub(super) fn place(&self, id: &str) -> Place {
        let name = if self.variables.contains(id) {
            format!("NSMUX_{}", id.to_uppercase())
        } else {
            format!("--{}", id.replace('_', "-"))
        };
        name.as_str().into()
    }

    pub(super) fn entries(&self, id: &str, values: &[String]) -> Vec<Entry> {
        names::split(&values.join(","), &self.place(id))
    }

    /// What the flags say about the default set or, if they name no source, the variables.
    pub(super) fn choice(&self) -> Choice {
        let flags = &self.flags;
        let list = |id, values: &[String], source: fn(Vec<Entry>) -> Source| {
            (
                id,
                (!values.is_empty()).then(|| source(self.entries(id, values))),
            )
        };
        let given = [
            list("namespaces", &flags.namespaces, Source::Names),
            (
                "namespaces_file",
                flags.namespaces_file.clone().map(Source::File),
            ),
            (
                "namespace_selector",
                flags.namespace_selector.clone().map(Source::Selector),
            ),
            list(
                "namespace_pattern",
                &flags.namespace_pattern,
                Source::Patterns,
            ),
            (
                "all_namespaces",
                (flags.all_namespaces == Some(true)).then_some(Source::All),
            ),
            (
                "discover_namespaces",
                (flags.discover_namespaces == Some(true)).then_some(Source::Discovered),
            ),
        ];
        let tier = |variables: bool| -> Vec<Placed<Source>> {
            given
                .iter()
                .filter(|(id, _)| self.variables.contains(*id) == variables)
                .filter_map(|(id, source)| Some(self.place(id).holds(source.clone()?)))
                .collect()
        };
        let from_flags = tier(false);
        Choice {
            sources: if from_flags.is_empty() {
                tier(true)
            } else {
                from_flags
            },
            exclude: self.entries("exclude_namespaces", &flags.exclude_namespaces),
        }
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_variable = |id: &&str| matches.value_source(id) == Some(ValueSource::EnvVariable);
        let ids = matches.ids().map(clap::Id::as_str);
        Ok(Self {
            mode: Mode::default(),
            discovered: Vec::new(),
            flags: Flags::from_arg_matches(matches)?,
            variables: ids.filter(is_variable).map(Into::into).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for Options {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}
