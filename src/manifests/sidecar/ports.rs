//! Finds two ports that the pod does not use.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::manifests::{
    document::{Document, descendants},
    workload::Workload,
};

pub struct Ports {
    pub api: u16,
    pub admin: u16,
}

/// A pod need not declare its ports, so any number counts that stands in the pod, in its
/// ConfigMaps or in a Service beside it.
pub fn free<'a>(workload: &Workload<'a>, input: &'a [Document], first: u16) -> Option<Ports> {
    let is_service_beside = |other: &&Document| {
        other.is("", "Service") && other.namespace() == workload.document.namespace()
    };
    let services = input.iter().filter(is_service_beside);
    let config_maps = workload.config_maps(input).into_iter();
    let values = [
        workload.get(&["spec"]),
        workload.get(&["metadata", "annotations"]),
    ]
    .into_iter()
    .chain(services.map(|service| service.get(&["spec", "ports"])))
    .chain(config_maps.map(|config_map| config_map.get(&["data"])));
    let mut taken = BTreeSet::new();
    for value in values.flatten().flat_map(descendants) {
        match value {
            Value::Number(number) => taken.extend(number.as_u64()),
            Value::String(text) => {
                let words = text.split(|c: char| !c.is_ascii_alphanumeric());
                // As in `-p8001`. The digits within a digest are no port.
                let digits = words.map(|word| word.trim_start_matches(char::is_alphabetic));
                taken.extend(digits.filter_map(|digits| digits.parse::<u64>().ok()));
            }
            _ => {}
        }
    }
    let mut free = (first..=u16::MAX).filter(|&port| !taken.contains(&port.into()));
    Some(Ports {
        api: free.next()?,
        admin: free.next()?,
    })
}
