//! Short help: the flags that most people need, then an example. `--help` has every flag.

use clap::{Arg, Command};

struct ShortHelp {
    subcommand: &'static str,
    /// `None` if all of them fit.
    flags: Option<&'static [&'static str]>,
    example: &'static str,
}

const fn whole(subcommand: &'static str, example: &'static str) -> ShortHelp {
    ShortHelp {
        subcommand,
        flags: None,
        example,
    }
}

const FIRST_EXAMPLE: &str = "nsmux run --namespaces team-a,team-b -- kubectl get pods -A";

const SHORT_HELP: &[ShortHelp] = &[
    ShortHelp {
        subcommand: "serve",
        flags: Some(&[
            "listen",
            "state-dir",
            "kubeconfig",
            "context",
            "namespaces",
            "namespaces-file",
            "config",
            "tls",
        ]),
        example: "nsmux serve --namespaces team-a,team-b --state-dir ~/.nsmux",
    },
    ShortHelp {
        subcommand: "run",
        flags: Some(&[
            "kubeconfig",
            "context",
            "namespaces",
            "namespaces-file",
            "config",
            "on-forbidden",
            "empty",
        ]),
        example: FIRST_EXAMPLE,
    },
    whole("namespaces", "nsmux namespaces --context staging"),
    whole("use", "nsmux use team-a,team-b"),
    ShortHelp {
        subcommand: "inject",
        flags: Some(&[
            "namespace",
            "image",
            "admin-output",
            "grant",
            "verbose",
            "namespaces",
            "namespace-selector",
            "config",
        ]),
        example: "nsmux inject --image IMAGE --namespace ops --namespaces team-a,team-b \\\n    \
                  --admin-output admin.yaml vendor.yaml > install.yaml",
    },
    whole(
        "audit",
        "nsmux audit --namespaces ops,team-a,team-b admin.yaml",
    ),
    whole("krm", "nsmux krm < resource-list.yaml"),
    ShortHelp {
        subcommand: "rbac",
        flags: Some(&[
            "namespace",
            "resources",
            "verbs",
            "service-account",
            "user",
            "namespaces",
        ]),
        example: "nsmux rbac --namespaces team-a,team-b --resources pods --service-account ops:viewer",
    },
    ShortHelp {
        subcommand: "check",
        flags: Some(&[
            "namespace",
            "resources",
            "verbs",
            "output",
            "kubeconfig",
            "context",
            "namespaces",
        ]),
        example: "nsmux check --namespaces team-a,team-b --resources pods,deployments.apps",
    },
    whole("status", "nsmux status --output json"),
    whole(
        "bench",
        "nsmux bench --namespaces team-a,team-b --watchers 1,100",
    ),
    whole("completions", "nsmux completions bash > ~/.nsmux.bash"),
    whole("hook", "nsmux hook post-start"),
];

pub fn shorten(cli: Command) -> Command {
    with_example(cli, FIRST_EXAMPLE).mut_subcommands(|command| {
        let name = command.get_name();
        match SHORT_HELP.iter().find(|short| short.subcommand == name) {
            Some(short) => with_example(command.mut_args(|arg| short.filter(arg)), short.example),
            None => command,
        }
    })
}

impl ShortHelp {
    fn filter(&self, arg: Arg) -> Arg {
        let left_out = (self.flags.zip(arg.get_long())).is_some_and(|(all, it)| !all.contains(&it));
        let is_hidden = left_out || arg.is_hide_short_help_set();
        arg.hide_short_help(is_hidden)
    }
}

fn with_example(command: Command, example: &str) -> Command {
    command.after_help(format!("Example:\n  {example}"))
}
