//! `kubectl nsmux`: the binary under the names `kubectl-nsmux` and `kubectl_complete-nsmux`.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode},
};

const HELP: &str = "\
Run kubectl through nsmux, so that -A covers the namespaces where you have rights.

Usage:
  kubectl nsmux get pods -A       any kubectl command
  kubectl nsmux -- k9s            another program
  kubectl nsmux namespaces        show where you can work
  kubectl nsmux use a,b           remember a set for this context
  kubectl nsmux check             show what you can do there
  kubectl nsmux --version         show nsmux's version

--context and --kubeconfig choose the cluster. nsmux's other flags can be given as
variables, such as NSMUX_NAMESPACES.
";

/// nsmux's subcommands that kubectl does not have.
const OWN_COMMANDS: [&str; 4] = ["namespaces", "use", "check", "status"];
/// These need no cluster, or must see the real kubeconfig.
const LOCAL_COMMANDS: [&str; 6] = [
    "config",
    "completion",
    "help",
    "kuberc",
    "options",
    "plugin",
];
const UPSTREAM_FLAGS: [&str; 2] = ["--context", "--kubeconfig"];
/// What cobra's completion scripts take for "offer no file names".
const NO_FILES: &str = ":4\n";

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// As a command line of nsmux.
    Nsmux(Vec<OsString>),
    /// kubectl alone, with these arguments, after this text.
    Kubectl(String, Vec<OsString>),
    Print(&'static str),
}

impl Plan {
    /// `None` if the binary was called by another name.
    pub fn of(mut args: impl Iterator<Item = OsString>) -> Option<Self> {
        match Path::new(&args.next()?).file_name()?.to_str()? {
            "kubectl-nsmux" => Some(command(args.collect())),
            "kubectl_complete-nsmux" => Some(completion(args.collect())),
            _ => None,
        }
    }

    /// The command line that is left to run, or else the exit code.
    pub fn carry_out(self) -> Result<Vec<OsString>, ExitCode> {
        let print = |text: &str| drop(io::stdout().write_all(text.as_bytes()));
        match self {
            Self::Nsmux(args) => Ok(args),
            Self::Print(text) => {
                print(text);
                Err(ExitCode::SUCCESS)
            }
            Self::Kubectl(text, args) => {
                print(&text);
                let error = Command::new("kubectl").args(args).exec();
                let _ = writeln!(io::stderr(), "nsmux: cannot run kubectl: {error}");
                Err(ExitCode::FAILURE)
            }
        }
    }
}

fn command(args: Vec<OsString>) -> Plan {
    let (flags, rest) = split(&args);
    let line =
        |start: &[&str], end: &[OsString]| Plan::Nsmux([&words(start), &flags[..], end].concat());
    match rest
        .split_first()
        .map(|(first, others)| (first.to_str().unwrap_or(""), others))
    {
        None | Some(("-h" | "--help" | "help" | "--", [])) => Plan::Print(HELP),
        Some(("--version", [])) => Plan::Nsmux(words(&["nsmux", "--version"])),
        Some(("--", _)) => line(&["nsmux", "run"], &rest),
        Some((own, others)) if OWN_COMMANDS.contains(&own) => line(&["nsmux", own], others),
        Some((local, _)) if LOCAL_COMMANDS.contains(&local) => Plan::Kubectl(String::new(), args),
        Some(_) => line(
            &["nsmux", "run"],
            &[words(&["--", "kubectl"]), rest.clone()].concat(),
        ),
    }
}

/// The last argument is the word to complete.
fn completion(args: Vec<OsString>) -> Plan {
    let Some((word, before)) = args.split_last() else {
        return Plan::Print(NO_FILES);
    };
    let (flags, rest) = split(before);
    let is_among = |arg: Option<&OsString>, names: &[&str]| {
        names.iter().any(|name| arg.is_some_and(|arg| arg == name))
    };
    let (typed, direct) = (
        word.to_string_lossy(),
        [&words(&["__complete"]), &args[..]].concat(),
    );
    let names_upstream = is_among(before.last(), &UPSTREAM_FLAGS)
        || UPSTREAM_FLAGS.iter().any(|flag| typed.starts_with(flag));
    if names_upstream || is_among(rest.first(), &LOCAL_COMMANDS) {
        Plan::Kubectl(String::new(), direct)
    } else if rest.is_empty() {
        let own = OWN_COMMANDS.iter().filter(|name| name.starts_with(&*typed));
        Plan::Kubectl(own.map(|name| format!("{name}\n")).collect(), direct)
    } else if is_among(rest.first(), &OWN_COMMANDS) || is_among(rest.first(), &["--"]) {
        Plan::Print(NO_FILES)
    } else {
        let start = words(&["nsmux", "run", "--log-level=off"]);
        let kubectl = words(&["--", "kubectl", "__complete"]);
        Plan::Nsmux([start, flags, kubectl, rest, vec![word.clone()]].concat())
    }
}

/// Takes out the flags that choose the cluster, up to a `--`. As in kubectl, the last one counts.
fn split(args: &[OsString]) -> (Vec<OsString>, Vec<OsString>) {
    let (mut flags, mut rest) = (std::collections::BTreeMap::new(), Vec::new());
    let mut args = args.iter().cloned();
    while let Some(arg) = args.next() {
        let name = arg.as_encoded_bytes().split(|byte| *byte == b'=').next();
        match UPSTREAM_FLAGS
            .iter()
            .find(|flag| Some(flag.as_bytes()) == name)
        {
            Some(flag) => {
                let value = if arg == *flag { args.next() } else { None };
                flags.insert(flag, Vec::from_iter([arg].into_iter().chain(value)));
            }
            None if arg == "--" => rest.extend([arg].into_iter().chain(&mut args)),
            None => rest.push(arg),
        }
    }
    (flags.into_values().flatten().collect(), rest)
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(line: &str) -> String {
        let join = |args: Vec<OsString>| args.join(" ".as_ref()).into_string().unwrap();
        match Plan::of(line.split(' ').map(OsString::from)).unwrap() {
            Plan::Nsmux(args) => join(args),
            Plan::Kubectl(text, args) => format!("{text}kubectl {}", join(args)),
            Plan::Print(text) => text.into(),
        }
    }

    #[test]
    fn the_flags_that_choose_the_cluster_go_to_nsmux_and_the_rest_to_kubectl() {
        for (given, planned) in [
            (
                "get po --context a -A --context=b",
                "nsmux run --context=b -- kubectl get po -A",
            ),
            (
                "--kubeconfig f run web",
                "nsmux run --kubeconfig f -- kubectl run web",
            ),
            (
                "exec p -- x --context a",
                "nsmux run -- kubectl exec p -- x --context a",
            ),
            ("--context a -- k9s -A", "nsmux run --context a -- k9s -A"),
            ("--context a use b,c", "nsmux use --context a b,c"),
            (
                "--kubeconfig=f config view",
                "kubectl --kubeconfig=f config view",
            ),
            ("--help", HELP),
            ("--version", "nsmux --version"),
            ("version", "nsmux run -- kubectl version"),
        ] {
            assert_eq!(plan(&format!("/bin/kubectl-nsmux {given}")), planned);
        }
        assert_eq!(Plan::of(words(&["nsmux", "run"]).into_iter()), None);
    }

    #[test]
    fn only_completions_that_need_the_cluster_start_a_proxy() {
        for (given, planned) in [
            ("c", "check\nkubectl __complete c"),
            ("get --context p", "kubectl __complete get --context p"),
            ("get --context=p", "kubectl __complete get --context=p"),
            ("use ", NO_FILES),
            (
                "--context a get po w",
                "nsmux run --log-level=off --context a -- kubectl __complete get po w",
            ),
        ] {
            assert_eq!(plan(&format!("kubectl_complete-nsmux {given}")), planned);
        }
    }
}
