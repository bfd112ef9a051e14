//! `kubectl nsmux`: the binary under the names `kubectl-nsmux` and `kubectl_complete-nsmux`.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::{ffi::OsStringExt, process::CommandExt},
    path::Path,
    process::{Command, ExitCode},
};

use clap::{Arg, Args};

use super::{kubectl::Line, run::Run};
use crate::upstream;

const HELP: &str = "\
Run kubectl through nsmux, so that -A covers the namespaces where you have rights.

Usage:
  kubectl nsmux get pods -A       any kubectl command
  kubectl nsmux -- k9s            another program
  kubectl nsmux namespaces        show where you can work
  kubectl nsmux use a,b           remember a set for this context
  kubectl nsmux check             show what you can do there
  kubectl nsmux --version         show nsmux's version

kubectl's flags for the cluster and the user, such as --context and --as, work as
usual, and so does --namespaces. nsmux's other flags go before the command.
";

/// nsmux's subcommands that kubectl does not have.
const OWN_COMMANDS: [&str; 4] = ["namespaces", "use", "check", "status"];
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
        Some(_) if Line(&rest).is_local() => Plan::Kubectl(String::new(), args),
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
    let flag_with = |arg: &OsString| NsmuxFlags::new().upstream_flag(arg, true).cloned();
    let awaits_value = |arg: &OsString| flag_with(arg).is_some_and(|flag| takes_next(&flag, arg));
    if before.last().is_some_and(awaits_value)
        || flag_with(word).is_some()
        || Line(&rest).is_local()
    {
        Plan::Kubectl(String::new(), direct)
    } else if rest.is_empty() {
        let own = OWN_COMMANDS.iter().filter(|name| name.starts_with(&*typed));
        Plan::Kubectl(own.map(|name| format!("{name}\n")).collect(), direct)
    } else if is_among(rest.first(), &OWN_COMMANDS) || is_among(rest.first(), &["--"]) {
        Plan::Print(NO_FILES)
    } else {
        let start = words(&["nsmux", "run", "--log-level=off", "--on-forbidden=skip"]);
        let kubectl = words(&["--", "kubectl", "__complete"]);
        Plan::Nsmux([start, flags, kubectl, rest, vec![word.clone()]].concat())
    }
}

/// Parts nsmux's flags from the rest, up to a `--`.
fn split(args: &[OsString]) -> (Vec<OsString>, Vec<OsString>) {
    let flags = NsmuxFlags::new();
    // Which flags are kubectl's own depends on the command, which stands among them.
    let (_, rest) = flags.split(args, Line(&[]));
    flags.split(args, Line(&rest))
}

struct NsmuxFlags {
    upstream: clap::Command,
    of_run: clap::Command,
}

impl NsmuxFlags {
    fn new() -> Self {
        Self {
            upstream: upstream::Options::augment_args(clap::Command::new("nsmux")),
            of_run: Run::augment_args(clap::Command::new("nsmux")),
        }
    }

    /// The flags for the cluster and the user count anywhere, as in kubectl, and so does
    /// `--namespaces`. Others count only before the command, which may have one of the same name.
    fn split(&self, args: &[OsString], line: Line) -> (Vec<OsString>, Vec<OsString>) {
        let (mut flags, mut rest) = (Vec::new(), Vec::new());
        let mut args = args.iter().cloned();
        while let Some(arg) = args.next() {
            if arg == "--" {
                rest.extend([arg].into_iter().chain(args));
                break;
            }
            let is_before_command = Line(&rest).command().is_none();
            let is_ours = |flag: &&Arg| match flag.get_long() {
                Some("namespaces") => true,
                Some("all-namespaces") => false,
                _ => is_before_command,
            };
            let flag = match self.upstream_flag(&arg, is_before_command || line.is_built_in()) {
                Some(flag) => Some(flag)
                    .filter(|it| it.get_long() != Some("user") || !line.has_own_user_flag()),
                None => long_flag(&self.of_run, &arg).filter(is_ours),
            };
            let Some(flag) = flag else {
                rest.push(arg);
                continue;
            };
            let value = takes_next(flag, &arg).then(|| args.next()).flatten();
            let given = Vec::from_iter([with_dashes(&arg)].into_iter().chain(value));
            // It also holds kubectl's aliases and defaults.
            if flag.get_long() == Some("kuberc") {
                rest.extend(given.clone());
            }
            flags.extend(given);
        }
        (flags, rest)
    }

    /// A plugin may use a letter for something else, as stern does with `-s`.
    fn upstream_flag(&self, arg: &OsString, with_letters: bool) -> Option<&Arg> {
        let letter = arg
            .to_str()
            .and_then(|arg| arg.strip_prefix('-')?.chars().next());
        let has_letter =
            |flag: &&Arg| with_letters && letter.is_some() && flag.get_short() == letter;
        long_flag(&self.upstream, arg).or_else(|| self.upstream.get_arguments().find(has_letter))
    }
}

fn long_flag<'a>(command: &'a clap::Command, arg: &OsString) -> Option<&'a Arg> {
    let arg = with_dashes(arg);
    let name = arg
        .as_encoded_bytes()
        .strip_prefix(b"--")?
        .split(|byte| *byte == b'=')
        .next();
    (command.get_arguments()).find(|flag| flag.get_long().map(str::as_bytes) == name)
}

/// kubectl takes `--client_key` for `--client-key`.
fn with_dashes(arg: &OsString) -> OsString {
    let mut bytes = arg.clone().into_vec();
    if bytes.starts_with(b"--") {
        let name = bytes.iter_mut().take_while(|byte| **byte != b'=');
        name.filter(|byte| **byte == b'_')
            .for_each(|byte| *byte = b'-');
    }
    OsString::from_vec(bytes)
}

/// Whether the flag's value is the next argument.
fn takes_next(flag: &Arg, arg: &OsString) -> bool {
    let arg = arg.as_encoded_bytes();
    let has_value = arg.contains(&b'=') || (!arg.starts_with(b"--") && arg.len() > 2);
    flag.get_action().takes_values() && !flag.is_require_equals_set() && !has_value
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
                "nsmux run --context a --context=b -- kubectl get po -A",
            ),
            (
                "delete cm x --client_key k -s u --insecure-skip-tls-verify --as=v -n a",
                "nsmux run --client-key k -s u --insecure-skip-tls-verify --as=v -- kubectl delete cm x -n a",
            ),
            (
                "--namespaces a,b --confine get po --all-namespaces",
                "nsmux run --namespaces a,b --confine -- kubectl get po --all-namespaces",
            ),
            (
                "get po --namespaces=a --kuberc f",
                "nsmux run --namespaces=a --kuberc f -- kubectl get po --kuberc f",
            ),
            (
                "--as v create rolebinding r --user w",
                "nsmux run --as v -- kubectl create rolebinding r --user w",
            ),
            (
                "stern web -s 1h --config c --user v",
                "nsmux run --user v -- kubectl stern web -s 1h --config c",
            ),
            ("-n a config view", "kubectl -n a config view"),
            ("version --client", "kubectl version --client"),
            ("get --help", "kubectl get --help"),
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
                "nsmux run --log-level=off --on-forbidden=skip --context a -- kubectl __complete get po w",
            ),
        ] {
            assert_eq!(plan(&format!("kubectl_complete-nsmux {given}")), planned);
        }
    }
}
