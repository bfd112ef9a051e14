//! Checks the kinds that the settings name against those that exist.

use super::{
    kinds::{Catalog, KindName},
    problems::{Placed, Problems, near_miss},
    settings::Settings,
    statics::StaticObject,
};

impl Settings {
    /// An unknown kind is only a warning, since its CRD may be installed later.
    pub fn check_kinds(&self, catalog: &Catalog) -> Result<Vec<String>, Problems> {
        let mut check = Check {
            catalog,
            problems: Problems::default(),
            warnings: Vec::new(),
        };
        for set in self.sets.values() {
            check.section(set.kinds.iter().map(|kind| &kind.name), true);
        }
        check.section(self.cluster_kinds.iter().map(|kind| &kind.name), false);
        let named = self.names.iter().map(|(kind, _)| kind);
        for name in self.empty.iter().chain(named) {
            check.kind(name, false);
        }
        for object in &self.static_objects {
            check.object(object);
        }
        check.problems.or(check.warnings)
    }
}

struct Check<'a> {
    catalog: &'a Catalog,
    problems: Problems,
    warnings: Vec<String>,
}

impl Check<'_> {
    fn section<'n>(&mut self, names: impl Iterator<Item = &'n KindName>, namespaced: bool) {
        let mut seen: Vec<(_, &KindName)> = Vec::new();
        for name in names {
            self.kind(name, namespaced);
            let pick = self.catalog.pick(name);
            if let Some((_, first)) = seen.iter().find(|(earlier, _)| *earlier == pick) {
                let message = format!(
                    "{name} is the same kind as {first} at {}; join the two",
                    first.place
                );
                self.problems.add(&name.place, message);
            }
            seen.push((pick, name));
        }
    }

    fn kind(&mut self, name: &KindName, namespaced: bool) {
        match self.catalog.find(name) {
            Some(resource) if resource.namespaced == namespaced => {}
            Some(resource) if namespaced => {
                self.problems.add(&name.place, format!("{resource} is cluster-scoped; move it to clusterKinds"));
            }
            Some(resource) => self.problems.add(
                &name.place,
                format!("{resource} is namespaced, and this setting is for cluster-scoped kinds; use a set's kinds or --on-forbidden"),
            ),
            None => self.unknown(&name.place.holds(name.to_string()), self.catalog.near_miss(name)),
        }
    }

    fn object(&mut self, object: &Placed<StaticObject>) {
        let StaticObject {
            api_version, kind, ..
        } = &object.value;
        let resources = || self.catalog.resources();
        match resources().find(|known| known.group == object.value.group() && known.kind == *kind) {
            Some(resource) if resource.namespaced => {
                let message = format!(
                    "{resource} is namespaced, and only cluster-scoped objects can be static"
                );
                self.problems.add(&object.place, message);
            }
            _ if resources()
                .any(|known| known.api_version() == *api_version && known.kind == *kind) => {}
            _ => {
                let meant = near_miss(kind, resources().map(|known| &known.kind));
                let meant = resources().find(|known| Some(&known.kind) == meant);
                let meant = meant.map(|known| format!("{} {}", known.api_version(), known.kind));
                self.unknown(&object.place.holds(format!("{api_version} {kind}")), meant);
            }
        }
    }

    fn unknown(&mut self, kind: &Placed<String>, meant: Option<String>) {
        let advice = meant
            .map(|meant| format!("; did you mean {meant}?"))
            .unwrap_or_default();
        self.warnings.push(format!(
            "{}: no kind {} is known, so this has no effect until it is installed{advice}",
            kind.place, kind.value
        ));
    }
}
