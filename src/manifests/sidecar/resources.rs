//! The sidecar's requests and limits.

use std::str::FromStr;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::manifests::{
    document::{Document, has, items},
    workload::Workload,
};

/// A resource, its default request, and the least that it gets as a default limit.
const DEFAULTS: [(&str, &str, &str); 3] = [
    ("cpu", "10m", "100m"),
    ("memory", "32Mi", "128Mi"),
    ("ephemeral-storage", "1Mi", "64Mi"),
];
/// The most CPU that is reserved for the sidecar of a Guaranteed pod.
const GUARANTEED_CPU: &str = "200m";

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
    /// What the user gave, and for the rest what keeps the pod valid and in its QoS class.
    pub fn fitted_to(&self, workload: &Workload, input: &[Document]) -> Result<Value, String> {
        let given = |side: &Option<Quantities>| side.clone().unwrap_or_default().0;
        let takes_defaults =
            |side: &Option<Quantities>| side.as_ref().is_none_or(|side| !side.0.is_empty());
        let (mut requests, mut limits) = (given(&self.requests), given(&self.limits));
        let pod = Pod { workload, input };
        for (name, usual, least) in DEFAULTS {
            // The containers share what the pod has, and that alone decides its class.
            if pod
                .shared("requests", name)
                .or(pod.shared("limits", name))
                .is_some()
            {
                pod.check_room(name, requests.get(name), limits.get(name))?;
                continue;
            }
            if takes_defaults(&self.limits) && !limits.contains_key(name) {
                let limit = pod.limit(name, least, requests.get(name));
                limits.extend(limit.map(|limit| (name.into(), limit)));
            }
            if takes_defaults(&self.requests) && !requests.contains_key(name) {
                let request = pod.request(name, usual, limits.get(name));
                requests.extend(request.map(|request| (name.into(), request)));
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

/// What the input shows of the constraints on a pod's resources.
struct Pod<'a> {
    workload: &'a Workload<'a>,
    input: &'a [Document],
}

impl Pod<'_> {
    /// A quota on limits refuses a pod in which any container has none. So where all the others
    /// have one, the sidecar gets their largest: it caches about what they do.
    fn limit(&self, name: &str, least: &str, request: Option<&String>) -> Option<String> {
        let own: Option<Vec<String>> = self.of_each("limits", name).collect();
        let mut limit = largest(own?.into_iter().chain([least.into()]))?;
        if name == "cpu" && self.is_guaranteed() {
            limit = smallest([limit, GUARANTEED_CPU.into()])?;
        }
        let limit = largest(
            [limit]
                .into_iter()
                .chain(self.bounds("min", name))
                .chain(request.cloned()),
        )?;
        smallest([limit].into_iter().chain(self.bounds("max", name)))
    }

    fn request(&self, name: &str, usual: &str, limit: Option<&String>) -> Option<String> {
        let states =
            |name| ["requests", "limits"].map(|side| self.of_each(side, name).flatten().count());
        // A request would take a BestEffort pod out of its class.
        let is_wanted = match name {
            "cpu" | "memory" => [states("cpu"), states("memory")] != [[0, 0]; 2],
            _ => states(name).contains(&self.workload.containers().count()),
        };
        let has_ratio = !self.bounds("maxLimitRequestRatio", name).is_empty();
        if limit.is_some() && (has_ratio || self.is_guaranteed() && name != "ephemeral-storage") {
            return limit.cloned();
        }
        let request = largest([usual.into()].into_iter().chain(self.bounds("min", name)))?;
        let most = limit.cloned().into_iter().chain(self.bounds("max", name));
        smallest([request].into_iter().chain(most)).filter(|_| is_wanted || limit.is_some())
    }

    fn is_guaranteed(&self) -> bool {
        ["cpu", "memory"].iter().all(|name| {
            let mut pairs = self
                .of_each("requests", name)
                .zip(self.of_each("limits", name));
            pairs.all(|(request, limit)| {
                limit.is_some_and(|limit| request.is_none_or(|it| amount(&it) == amount(&limit)))
            })
        })
    }

    fn of_each(&self, side: &str, name: &str) -> impl Iterator<Item = Option<String>> {
        let containers = self.workload.containers();
        containers.map(move |container| quantity(container.get("resources")?.get(side)?.get(name)?))
    }

    /// Of the pod's own `resources`.
    fn shared(&self, side: &str, name: &str) -> Option<String> {
        quantity(
            self.workload
                .get(&["spec", "resources"])?
                .get(side)?
                .get(name)?,
        )
    }

    /// What the LimitRanges beside the pod say of each container.
    fn bounds(&self, key: &str, name: &str) -> Vec<String> {
        let namespace = self.workload.document.namespace();
        let ranges =
            (self.input.iter()).filter(|it| it.is("", "LimitRange") && it.namespace() == namespace);
        let limits = ranges.flat_map(|range| items(range.get(&["spec", "limits"])));
        let limits = limits.filter(|limit| has(limit, "type", "Container"));
        limits
            .filter_map(|limit| quantity(limit.get(key)?.get(name)?))
            .collect()
    }

    /// The API server refuses a pod whose containers ask for more than it has.
    fn check_room(
        &self,
        name: &str,
        request: Option<&String>,
        limit: Option<&String>,
    ) -> Result<(), String> {
        let apps = items(self.workload.get(&["spec", "containers"])).iter();
        let asked = apps.filter_map(|app| {
            let of = |side| quantity(app.get("resources")?.get(side)?.get(name)?);
            of("requests").or(of("limits"))
        });
        let total: f64 = asked
            .chain(request.or(limit).cloned())
            .map(|it| size(&it))
            .sum();
        let most = self.shared("limits", name);
        let room = self
            .shared("requests", name)
            .or(most.clone())
            .unwrap_or_default();
        let is_over = request.or(limit).is_some() && total > size(&room) * (1.0 + 1e-9);
        if is_over
            || limit
                .zip(most)
                .is_some_and(|(limit, most)| size(limit) > size(&most))
        {
            return Err(format!(
                "the pod's own resources leave no room for the sidecar's {name}; \
                 leave it out of --sidecar-requests and --sidecar-limits"
            ));
        }
        Ok(())
    }
}

fn quantity(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn size(quantity: &str) -> f64 {
    amount(quantity).unwrap_or_default()
}

fn largest(quantities: impl IntoIterator<Item = String>) -> Option<String> {
    quantities
        .into_iter()
        .max_by(|left, right| size(left).total_cmp(&size(right)))
}

fn smallest(quantities: impl IntoIterator<Item = String>) -> Option<String> {
    quantities
        .into_iter()
        .min_by(|left, right| size(left).total_cmp(&size(right)))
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
