//! What a later process must know about the resourceVersions that this one hands out.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{object::Rv, wire::Resource};

type Save = Box<dyn Fn(&str) + Send + Sync>;

pub struct ServedResources {
    earlier: Record,
    current: Mutex<Record>,
    save: Save,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// An earlier process kept no record, so it may have served anything.
    incomplete: bool,
    sets: BTreeMap<String, Vec<Served>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    pub group: String,
    pub version: String,
    pub plural: String,
    /// No cached list that may lack a change has a higher resourceVersion.
    highest_incomplete_list: u64,
}

impl ServedResources {
    /// `saved` is the text that an earlier process last gave to `save`, if there was such a process.
    pub fn new(saved: Option<&str>, save: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let unknown = |_| Record {
            incomplete: true,
            ..Record::default()
        };
        let earlier = saved.map_or_else(Record::default, |text| {
            serde_json::from_str(text).unwrap_or_else(unknown)
        });
        save(&earlier.to_text());
        Self {
            current: Mutex::new(earlier.clone()),
            earlier,
            save: Box::new(save),
        }
    }

    /// What earlier processes served, with the name of the set.
    pub fn earlier(&self) -> Vec<(String, Served)> {
        let sets = self.earlier.sets.iter();
        sets.flat_map(|(set, all)| all.iter().map(|it| (set.clone(), it.clone())))
            .collect()
    }

    /// Whether this process or an earlier one served the resource.
    pub fn contains(&self, set: &str, group: &str, plural: &str) -> bool {
        self.current.lock().get(set, group, plural).is_some()
    }

    /// `None` if no earlier process served it. Otherwise, how high its incomplete lists went.
    pub(in crate::cache) fn earlier_use(&self, set: &str, resource: &Resource) -> Option<Rv> {
        let served = self.earlier.get(set, &resource.group, &resource.plural);
        let highest = served.map(|served| Rv(served.highest_incomplete_list));
        highest.or(self.earlier.incomplete.then_some(Rv(0)))
    }

    /// Call this before a reply goes out. The closure runs in turn, so the latest value is kept.
    pub(in crate::cache) fn note(
        &self,
        set: &str,
        resource: &Resource,
        highest_incomplete_list: impl FnOnce(Rv) -> Rv,
    ) {
        let mut record = self.current.lock();
        let known = record
            .get(set, &resource.group, &resource.plural)
            .map(|served| Rv(served.highest_incomplete_list));
        let highest = highest_incomplete_list(known.unwrap_or_default());
        if known != Some(highest) {
            let served = Served {
                group: resource.group.clone(),
                version: resource.version.clone(),
                plural: resource.plural.clone(),
                highest_incomplete_list: highest.0,
            };
            let all = record.sets.entry(set.into()).or_default();
            all.retain(|other| !other.is(&resource.group, &resource.plural));
            all.push(served);
            (self.save)(&record.to_text());
        }
    }
}

impl Served {
    fn is(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }
}

impl Record {
    fn get(&self, set: &str, group: &str, plural: &str) -> Option<&Served> {
        self.sets
            .get(set)?
            .iter()
            .find(|served| served.is(group, plural))
    }

    fn to_text(&self) -> String {
        // Strings and numbers always serialise.
        serde_json::to_string(self).unwrap_or_default()
    }
}
