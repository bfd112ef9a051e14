//! What nsmux needs to know of a kubectl command line. An unknown one gets the careful answers.

use std::{ffi::OsString, path::Path};

/// Any other word is a plugin or an alias, with flags of its own.
const COMMANDS: &str = "annotate api-resources api-versions apply attach auth autoscale certificate \
    cluster-info cordon cp create debug delete describe diff drain edit events exec explain expose \
    get label logs patch port-forward proxy replace rollout run scale set taint top uncordon \
    version wait";
/// These need no cluster, or must see the real kubeconfig.
const LOCAL_COMMANDS: &str = "config completion help kuberc kustomize options plugin";
const PRINTING_COMMANDS: &str = "get describe events top";
/// Global flags that may stand before the command, with their value in the next argument.
const FLAGS_WITH_VALUES: &str = "-n --namespace -v --v --vmodule --cache-dir --request-timeout \
    --profile --profile-output --log-flush-frequency --kuberc";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// kubectl's arguments.
#[derive(Clone, Copy)]
pub struct Line<'a>(pub &'a [OsString]);

impl<'a> Line<'a> {
    /// `None` if the program is not kubectl.
    pub fn of_program(command: &'a [OsString]) -> Option<Self> {
        let (program, arguments) = command.split_first()?;
        (Path::new(program).file_name()? == "kubectl").then_some(Self(arguments))
    }

    /// Up to a `--`, after which they are a container's.
    fn words(self) -> impl Iterator<Item = &'a str> {
        let words = self.0.iter().map(|word| word.to_str().unwrap_or_default());
        words.take_while(|word| *word != "--")
    }

    /// `None` if there are only flags.
    pub fn command(self) -> Option<&'a str> {
        let mut words = self.words();
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                return Some(word);
            }
            if is_among(word, FLAGS_WITH_VALUES) {
                words.next();
            }
        }
        None
    }

    fn is_one_of(self, commands: &str) -> bool {
        self.command()
            .is_some_and(|command| is_among(command, commands))
    }

    fn has(self, wanted: &str) -> bool {
        self.words().any(|word| is_among(word, wanted))
    }

    pub fn is_built_in(self) -> bool {
        self.is_one_of(COMMANDS)
    }

    pub fn is_local(self) -> bool {
        self.is_one_of(LOCAL_COMMANDS)
            || (self.is_one_of("version") && self.has("--client --client=true"))
            || (self.is_built_in()
                && self
                    .words()
                    .last()
                    .is_some_and(|last| is_among(last, "-h --help")))
    }

    pub fn is_completion(self) -> bool {
        self.is_one_of("__complete")
    }

    pub fn only_prints(self) -> bool {
        self.is_one_of(PRINTING_COMMANDS)
    }

    /// Here `--user` names a subject, and not whose credentials to use.
    pub fn has_own_user_flag(self) -> bool {
        (self.is_one_of("create") && self.has("rolebinding clusterrolebinding"))
            || (self.is_one_of("set") && self.has("subject"))
    }

    /// Whether it may read across namespaces, or list them.
    pub fn may_need_a_set(self) -> bool {
        let spans_namespaces = |word: &str| match word.strip_prefix("--") {
            Some(flag) => flag.starts_with("all-namespaces") || flag.starts_with("raw"),
            None if word.starts_with('-') => word.contains('A'),
            None => {
                let mut kinds = word
                    .split(',')
                    .filter_map(|kind| kind.split(['.', '/']).next());
                let is_namespaces =
                    |kind: &str| is_among(&kind.to_lowercase(), "ns namespace namespaces");
                self.only_prints() && kinds.any(is_namespaces)
            }
        };
        !self.is_built_in() || self.is_one_of("proxy") || self.words().any(spans_namespaces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_may_read_across_namespaces_needs_a_set() {
        for (line, needs_a_set) in [
            ("get pods -A", true),
            ("-n a get pods -wA", true),
            ("delete pods --all-namespaces=true --all", true),
            ("get pods,Namespaces.v1", true),
            ("get --raw=/api/v1/pods", true),
            ("tree deployment web", true),
            ("-n a get pods", false),
            ("delete namespace a", false),
            ("exec web -- ls -A", false),
        ] {
            let arguments = Vec::from_iter(line.split(' ').map(OsString::from));
            assert_eq!(Line(&arguments).may_need_a_set(), needs_a_set, "{line}");
        }
    }
}
