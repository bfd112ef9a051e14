//! Joins flags, variables, the config file and the fallbacks into one set of settings.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    sync::Arc,
};

use super::{
    files::{Files, Loader},
    kinds::{Catalog, KindName},
    names,
    options::{Mode, OnForbidden, Options},
    problems::{Place, Placed, Problems, quote, suggest},
    rules::{ClusterRule, Filter},
    schema::{ConfigFile, KindSection, SetSection},
    selection::{Choice, Selection, Source},
    statics::{self, StaticObject},
    text::trim,
};
use crate::{object::Namespace, wire::Resource};

/// The default set's name, unless the config file gives it another.
const DEFAULT_SET: &str = "default";

#[derive(Clone, Debug)]
pub struct Settings {
    /// Always a key of `sets`.
    pub default_set: String,
    pub sets: BTreeMap<String, Set>,
    pub cluster_kinds: Vec<ClusterRule>,
    /// The kinds of `--empty`.
    pub empty: Vec<KindName>,
    /// The objects of `--names`.
    pub names: Vec<(KindName, String)>,
    pub static_objects: Vec<Placed<StaticObject>>,
    pub virtual_namespaces: bool,
    pub confine: bool,
    /// Of `--include-namespaces`.
    pub included: BTreeSet<Namespace>,
    pub granted_only: bool,
    /// Nobody has chosen the default set, so its `selection` is empty and means nothing.
    pub lacks_default_set: bool,
    pub warnings: Vec<String>,
    pub(super) options: Options,
    pub(super) files: Files,
    /// The default set's sources, unless they stand in the config file.
    pub(super) outer_sources: Vec<Placed<Source>>,
}

#[derive(Clone, Debug)]
pub struct Set {
    pub selection: Selection,
    /// The source that won, such as `--namespaces` or `nsmux.yaml:3`.
    pub origin: String,
    pub skip_forbidden: bool,
    pub kinds: Vec<KindRule>,
}

#[derive(Clone, Debug)]
pub struct KindRule {
    pub name: KindName,
    /// Replaces the set's own, and may reach outside it.
    pub selection: Option<Selection>,
    pub filter: Filter,
    pub strip_managed_fields: bool,
}

/// Where the default set comes from when no flag, variable or file gives it.
#[derive(Clone, Debug, Default)]
pub struct Fallback {
    pub watch_namespace: Option<String>,
    /// From `nsmux use`.
    pub remembered: Vec<String>,
    pub own_namespace: Option<String>,
}

impl Fallback {
    pub fn from_env(own_namespace: Option<&str>) -> Self {
        Self {
            watch_namespace: env::var_os("WATCH_NAMESPACE")
                .map(|value| value.to_string_lossy().into()),
            remembered: Vec::new(),
            own_namespace: own_namespace.map(Into::into),
        }
    }

    /// Whether the default set would be the remembered one, if there were one.
    pub fn yields_to_remembered(&self, mode: Mode) -> bool {
        self.watch_namespace(mode).is_none()
    }

    /// It is meant for operators, so one that is left exported must not steer a person's kubectl.
    fn watch_namespace(&self, mode: Mode) -> Option<&str> {
        let list = self.watch_namespace.as_deref();
        list.filter(|_| mode != Mode::Plugin)
    }

    fn source(
        &self,
        options: &Options,
        exclude: &[names::Entry],
        warnings: &mut Vec<String>,
    ) -> Option<Placed<Source>> {
        let named = |place: &str, list: &str| {
            let place = Place::from(place);
            Some(place.holds(Source::Names(names::split(list, &place))))
        };
        if let Some(list) = self.watch_namespace(options.mode) {
            if !self.remembered.is_empty() {
                warnings.push("WATCH_NAMESPACE replaces the set of `nsmux use`".into());
            }
            if !trim(list).is_empty() {
                return named("WATCH_NAMESPACE", list);
            }
            warnings.push("WATCH_NAMESPACE is set but empty, which by the operators' convention means all namespaces".into());
            return Some(Place::from("WATCH_NAMESPACE").holds(Source::All));
        }
        if !self.remembered.is_empty() {
            return named("nsmux use", &self.remembered.join(","));
        }
        if !options.discovered.is_empty() {
            return named("discovery", &options.discovered.join(","));
        }
        let own = self.own_namespace.as_ref()?;
        if let Some(entry) = exclude.first() {
            warnings.push(format!(
                "{} does not choose a set, so only {own} is served; to serve all other namespaces, add --all-namespaces",
                entry.place
            ));
        }
        named("the pod's or context's own namespace", own)
    }
}

impl Settings {
    pub fn load(options: &Options, fallback: &Fallback) -> Result<Self, Problems> {
        Self::load_from(options, fallback, &Files::default()).1
    }

    /// Takes the files in `seen` as they stand there. Also returns the files that it used, which
    /// are the ones to poll even if the settings are bad.
    pub fn load_from(
        options: &Options,
        fallback: &Fallback,
        seen: &Files,
    ) -> (Files, Result<Self, Problems>) {
        let mut loader = Loader::new(seen);
        let settings = Self::assemble(options, fallback, &mut loader);
        (loader.files, loader.problems.or(settings))
    }

    fn assemble(options: &Options, fallback: &Fallback, loader: &mut Loader) -> Self {
        let flags = &options.flags;
        let config = flags
            .config
            .clone()
            .map(|path| options.place("config").holds(path));
        let mut file = config
            .and_then(|path| ConfigFile::load(&path, loader))
            .unwrap_or_default();

        let mut warnings = Vec::new();
        let outer = options.choice();
        let default_set = default_set(&file, !outer.sources.is_empty(), &mut loader.problems);
        let unnamed = || Place::from("--namespaces").holds(SetSection::default());
        let section = file.sets.entry(default_set.clone()).or_insert_with(unnamed);
        let outer_sources = section.value.rank(outer, fallback, options, &mut warnings);
        // A proxy is of use without a set, for all but reads at cluster scope.
        let lacks_default_set =
            section.value.choice.sources.is_empty() && options.mode != Mode::Tool;
        let included = options.entries("include_namespaces", &flags.include_namespaces);
        let included = section
            .value
            .choice
            .unexcluded(&included, &mut loader.problems);

        let mut sets = BTreeMap::new();
        for (name, section) in file.sets {
            if section.value.choice.sources.is_empty() && !section.value.is_flawed {
                if name != default_set {
                    let message = format!(
                        "set {name} has no namespaces; give it namespaces, namespacesFile, namespaceSelector, namespacePattern or allNamespaces"
                    );
                    loader.problems.add(&section.place, message);
                } else if !lacks_default_set && loader.problems.count() == 0 {
                    // After another mistake, such as an unreadable file, this is only its echo.
                    let message =
                        "no namespaces are given; use --namespaces, --namespaces-file or --config";
                    loader.problems.add(&section.place, message);
                }
            }
            let set = section.value.resolve(flags.on_forbidden, loader);
            sets.insert(name, set);
        }

        let empty = options.entries("empty", &flags.empty).into_iter();
        let empty = empty
            .filter_map(|Placed { place, value }| {
                loader
                    .problems
                    .check(&place, KindName::parse(&value, place.clone()))
            })
            .collect();
        let named = options.entries("names", &flags.names);
        let named = named
            .iter()
            .map(|entry| (&entry.place, kind_and_name(entry)));
        let names = named
            .filter_map(|(place, parsed)| loader.problems.check(place, parsed))
            .collect();
        let static_files = flags
            .static_files
            .iter()
            .map(|path| options.place("static").holds(path.clone()));
        file.static_files.extend(static_files);
        let static_objects = statics::load(&file.static_files, loader);
        Self {
            default_set,
            sets,
            cluster_kinds: file.cluster_kinds,
            empty,
            names,
            static_objects,
            virtual_namespaces: options
                .virtual_namespaces()
                .unwrap_or(file.virtual_namespaces),
            confine: flags.confine.unwrap_or(file.confine),
            included,
            granted_only: flags.granted_only == Some(true),
            lacks_default_set,
            warnings,
            options: options.clone(),
            files: loader.files.clone(),
            outer_sources,
        }
    }

    /// Whether no flag, variable or file gives the default set.
    pub fn leaves_default_set_open(&self) -> bool {
        let is_fallback =
            !self.outer_sources.is_empty() && self.options.choice().sources.is_empty();
        self.lacks_default_set || is_fallback
    }

    /// Whether any set depends on the cluster's Namespace objects.
    pub fn follows_namespaces(&self) -> bool {
        self.has_matcher(false)
    }

    pub fn discovers_namespaces(&self) -> bool {
        self.has_matcher(true)
    }

    fn has_matcher(&self, is_discovered: bool) -> bool {
        self.sets.values().any(|set| {
            let of_kinds = set.kinds.iter().flat_map(|kind| &kind.selection);
            of_kinds.chain([&set.selection]).any(
                |selection| matches!(selection, Selection::Matching(it) if it.is_discovered == is_discovered),
            )
        })
    }

    /// With these namespaces wherever the discovered ones are asked for.
    pub fn with_discovered(mut self, namespaces: &BTreeSet<Namespace>) -> Self {
        for set in self.sets.values_mut() {
            let of_kinds = set.kinds.iter_mut().flat_map(|kind| &mut kind.selection);
            (of_kinds.chain([&mut set.selection])).for_each(|selection| selection.fill(namespaces));
        }
        self
    }
}

impl Set {
    pub fn selection_for(&self, catalog: &Catalog, resource: &Resource) -> &Selection {
        let rule = self
            .kinds
            .iter()
            .find(|kind| catalog.pick(&kind.name).is(resource));
        rule.and_then(|kind| kind.selection.as_ref())
            .unwrap_or(&self.selection)
    }
}

fn kind_and_name(entry: &names::Entry) -> Result<(KindName, String), String> {
    let (kind, name) = entry.value.split_once('/').ok_or_else(|| {
        let entry = quote(&entry.value);
        format!("{entry} is not KIND/NAME, such as storageclasses/fast")
    })?;
    names::check_object(trim(name))?;
    let kind = KindName::parse(trim(kind), entry.place.clone())?;
    Ok((kind, trim(name).into()))
}

fn default_set(file: &ConfigFile, given_outside: bool, problems: &mut Problems) -> String {
    let names: Vec<&str> = file.sets.keys().map(String::as_str).collect();
    match (&file.default_set, names.as_slice()) {
        (Some(name), _) if names.contains(&name.value.as_str()) => return name.value.clone(),
        (Some(name), []) => problems.add(
            &name.place,
            "defaultSet names a set, but the file has no sets",
        ),
        (Some(name), _) => {
            let advice = suggest(&name.value, &names);
            problems.add(
                &name.place,
                format!("there is no set {}; {advice}", quote(&name.value)),
            );
        }
        (None, [only]) => return (*only).to_owned(),
        (None, _) if given_outside || names.contains(&DEFAULT_SET) => {}
        (None, _) => {
            if let Some((_, first)) = file.sets.first() {
                problems.add(
                    &first.place,
                    "there are several sets; say with defaultSet which one is served at /",
                );
            }
        }
    }
    DEFAULT_SET.into()
}

impl SetSection {
    /// Lets the first source win for the default set. Returns it, unless it is the file's.
    fn rank(
        &mut self,
        outer: Choice,
        fallback: &Fallback,
        options: &Options,
        warnings: &mut Vec<String>,
    ) -> Vec<Placed<Source>> {
        let choice = &mut self.choice;
        if let (Some(winner), Some(loser)) = (outer.sources.first(), choice.sources.first()) {
            warnings.push(format!(
                "{} replaces the namespaces at {}",
                winner.place, loser.place
            ));
            *choice = Choice::default();
        }
        choice.exclude.extend(outer.exclude);
        if !choice.sources.is_empty() {
            return Vec::new();
        }
        choice.sources = outer.sources;
        if choice.sources.is_empty() {
            choice
                .sources
                .extend(fallback.source(options, &choice.exclude, warnings));
        }
        choice.sources.clone()
    }

    fn resolve(self, on_forbidden: Option<OnForbidden>, loader: &mut Loader) -> Set {
        let selection = self.choice.resolve(loader);
        let kinds = self
            .kinds
            .into_iter()
            .map(|kind| kind.resolve(&self.choice, loader))
            .collect();
        let origin = |source: &Placed<Source>| match &source.value {
            Source::File(path) => format!("{} ({})", source.place, path.display()),
            _ => source.place.to_string(),
        };
        let origins: Vec<String> = self.choice.sources.iter().map(origin).collect();
        Set {
            selection: selection.unwrap_or_else(|| Selection::Named(Arc::default())),
            origin: origins.join(" and "),
            skip_forbidden: on_forbidden
                .map_or(self.skip_forbidden, |action| action == OnForbidden::Skip),
            kinds,
        }
    }
}

impl KindSection {
    fn resolve(mut self, set: &Choice, loader: &mut Loader) -> KindRule {
        if self.choice.sources.is_empty() && !self.choice.exclude.is_empty() {
            self.choice.sources.clone_from(&set.sources);
        }
        // What a set excludes stays out, whatever a kind asks for.
        self.choice.exclude.extend(set.exclude.iter().cloned());
        KindRule {
            name: self.name,
            selection: self.choice.resolve(loader),
            filter: self.filter,
            strip_managed_fields: self.strip_managed_fields,
        }
    }
}
