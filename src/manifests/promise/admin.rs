//! What is harmless on Kubernetes' own kinds, within a tenant's namespace.

use std::sync::LazyLock;

use indexmap::IndexMap;

use crate::manifests::rbac::{READS, Target, WRITES};

type Verbs = IndexMap<Target, Vec<&'static str>>;

static ADMIN: LazyLock<Verbs> = LazyLock::new(|| table(&[include_str!("admin.txt")]));
static HARMLESS: LazyLock<Verbs> =
    LazyLock::new(|| table(&[include_str!("admin.txt"), include_str!("controller.txt")]));

/// Whether the built-in `admin` role allows it.
pub fn allows(verb: &str, target: &Target) -> bool {
    ADMIN.get(target).is_some_and(|verbs| verbs.contains(&verb))
}

/// The same, or it is among the little more that a controller needs.
pub fn is_harmless(verb: &str, target: &Target) -> bool {
    (HARMLESS.get(target)).is_some_and(|verbs| verbs.contains(&verb))
}

/// The resources on which anything is harmless.
pub fn resources() -> impl Iterator<Item = &'static Target> {
    HARMLESS.keys()
}

fn table(texts: &[&'static str]) -> Verbs {
    let mut table = Verbs::new();
    let lines = texts.iter().flat_map(|text| text.lines());
    for mut words in (lines.filter(|line| !line.starts_with('#'))).map(str::split_whitespace) {
        let Some(resource) = words.next() else {
            continue;
        };
        let verbs = table.entry(Target::parse(resource)).or_default();
        for word in words {
            match word {
                "read" => verbs.extend(READS),
                "write" => verbs.extend(WRITES),
                verb => verbs.push(verb),
            }
        }
    }
    table
}
