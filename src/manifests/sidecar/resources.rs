//! The sidecar's requests and limits.

use std::str::FromStr;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::manifests::workload::Workload;

/// A resource, its default request, and the least that it gets as a default limit.
const DEFAULTS: [(&str, &str, &str); 2] = [("cpu", "10m", "100m"), ("memory", "32Mi", "128Mi")];

/// As `kubectl set resources` takes them: `cpu=100m,memory=64Mi`. `none` is for none at all.
#[derive(Clone, Debug, Default)]
pub struct Quantities(IndexMap<String, String>);

impl FromStr for Quantities {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut quantities = IndexMap::new();
        if text.trim() == "none" {
            return Ok(Self(quantities));
        }
        for entry in text.split(',') {
            let (name, quantity) = (entry.split_once('='))
                .map(|(name, quantity)| (name.trim(), quantity.trim()))
                .filter(|(name, _)| matches!(*name, "cpu" | "memory" | "ephemeral-storage"))
                .ok_or("expected cpu=100m,memory=64Mi, or none")?;
            match amount(quantity) {
                None => {
                    return Err(format!(
                        "{quantity:?} is not a quantity, such as 100m or 64Mi"
                    ));
                }
                Some(bytes) if name != "cpu" && bytes < 1e6 => {
                    return Err(format!(
                        "{name}={quantity} is under a megabyte; write it as in 64Mi"
                    ));
                }
                Some(_) => {}
            }
            if quantities.insert(name.into(), quantity.into()).is_some() {
                return Err(format!("{name} is given twice"));
            }
        }
        Ok(Self(quantities))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub requests: Option<Quantities>,
    pub limits: Option<Quantities>,
}

impl Resources {
    /// A quota on limits refuses a pod in which any container has none. So where all the others
    /// have one, the sidecar gets their largest: it caches about what they do.
    pub fn fitted_to(&self, workload: &Workload) -> Result<Value, String> {
        let given = |side: &Option<Quantities>| side.clone().unwrap_or_default().0;
        let takes_defaults =
            |side: &Option<Quantities>| side.as_ref().is_none_or(|side| !side.0.is_empty());
        let (mut requests, mut limits) = (given(&self.requests), given(&self.limits));
        for (name, request, least) in DEFAULTS {
            if takes_defaults(&self.limits)
                && !limits.contains_key(name)
                && let Some(mut candidates) = limits_of_all(workload, name)
            {
                candidates.extend(
                    requests
                        .get(name)
                        .cloned()
                        .into_iter()
                        .chain([least.into()]),
                );
                limits.extend(
                    sorted(candidates)
                        .pop()
                        .map(|largest| (name.into(), largest)),
                );
            }
            if takes_defaults(&self.requests) && !requests.contains_key(name) {
                let candidates = limits
                    .get(name)
                    .cloned()
                    .into_iter()
                    .chain([request.into()]);
                let smallest = sorted(candidates.collect()).into_iter().next();
                requests.extend(smallest.map(|smallest| (name.into(), smallest)));
            }
        }
        for (name, request) in &requests {
            if let Some(limit) = limits
                .get(name)
                .filter(|limit| amount(limit) < amount(request))
            {
                return Err(format!(
                    "--sidecar-requests asks for {request} of {name}, above the limit of {limit}"
                ));
            }
        }
        let sides = [("requests", requests), ("limits", limits)].into_iter();
        Ok((sides.filter(|(_, side)| !side.is_empty()))
            .map(|(key, side)| (key, json!(side)))
            .collect())
    }
}

fn limits_of_all(workload: &Workload, name: &str) -> Option<Vec<String>> {
    let limit = |container: &Value| match container.pointer("/resources/limits")?.get(name)? {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    workload.containers().map(limit).collect()
}

fn sorted(mut quantities: Vec<String>) -> Vec<String> {
    let size = |quantity: &String| amount(quantity).unwrap_or_default();
    quantities.sort_by(|left, right| size(left).total_cmp(&size(right)));
    quantities
}

/// Near enough to compare two.
fn amount(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |units: [&str; 6], base: f64| {
        let suffix = quantity.strip_prefix(number)?;
        (1..)
            .zip(units)
            .find(|(_, unit)| *unit == suffix)
            .map(|(power, _)| base.powi(power))
    };
    let factor = match quantity.strip_prefix(number)? {
        "" => 1.0,
        "m" => 0.001,
        _ => power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0)
            .or_else(|| power(["k", "M", "G", "T", "P", "E"], 1000.0))?,
    };
    let number: f64 = number.parse().ok()?;
    (number > 0.0 && number.is_finite()).then_some(number * factor)
}
