//! The input and output of a KRM function.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{
    document::{Document, Mapping, Place},
    read::{self, Reader},
    renames,
    sections::Severity,
};
use crate::yaml;

const API_VERSION: &str = "config.kubernetes.io/v1";
/// On an object that is not to be applied.
const LOCAL_CONFIG: [&str; 3] = [
    "metadata",
    "annotations",
    "config.kubernetes.io/local-config",
];
/// How the annotations begin by which kustomize and kpt keep track of an object.
const BOOKKEEPING: [&str; 7] = [
    "internal.config.kubernetes.io/",
    "config.kubernetes.io/index",
    "config.kubernetes.io/origin",
    "config.kubernetes.io/path",
    "config.k8s.io/id",
    "kustomize.config.k8s.io/",
    "alpha.config.kubernetes.io/",
];

#[derive(Default)]
pub struct ResourceList {
    pub function_config: Mapping,
    items: Vec<Document>,
    results: Vec<Value>,
}

impl ResourceList {
    pub fn read(file: &str, text: &str) -> anyhow::Result<Self> {
        let list = match <[_; 1]>::try_from(Reader::default().roots(file, text)?) {
            Ok([(_, list)]) if list.is("config.kubernetes.io", "ResourceList") => list,
            _ => bail!(
                "{file}: expected one ResourceList of {API_VERSION}; for plain manifests, use nsmux inject"
            ),
        };
        let mut items = Vec::new();
        for (number, item) in (1..).zip(list.parse::<Vec<Value>>(&["items"])?) {
            let place = Place::Item(number);
            read::add(&mut items, &place, read::object(&place, item, None)?)?;
        }
        Ok(Self {
            function_config: list.parse(&["functionConfig"])?,
            items,
            results: list.parse(&["results"])?,
        })
    }

    /// The items that are to be applied, as they will be once kustomize is done with them.
    pub fn objects(&self) -> anyhow::Result<Vec<Document>> {
        let items = self.items.iter().filter(|item| !is_local(item));
        let mut objects = Vec::from_iter(items.cloned());
        ensure!(
            !objects.is_empty() || self.items.is_empty(),
            "the input has only local configuration; list the function under transformers, not generators"
        );
        renames::follow(&mut objects)?;
        // Otherwise what is made from an object would be taken for that object.
        for object in &mut objects {
            object.set_aside_annotations(|key| BOOKKEEPING.iter().any(|one| key.starts_with(one)));
        }
        Ok(objects)
    }

    /// Replaces the [`objects`](Self::objects). Those that are `left_out` stay as local
    /// configuration, which kustomize drops only after it has followed the references to them.
    pub fn replace(
        &mut self,
        objects: Vec<Document>,
        mut left_out: Vec<Document>,
    ) -> anyhow::Result<()> {
        (left_out.iter_mut()).try_for_each(|object| object.set(&LOCAL_CONFIG, "true"))?;
        let mut objects: Vec<Document> = objects.into_iter().chain(left_out).collect();
        (objects.iter_mut()).try_for_each(Document::restore_annotations)?;
        self.items.retain(is_local);
        self.items.extend(objects);
        Ok(())
    }

    pub fn report(&mut self, severity: Severity, message: &str) {
        (self.results).push(json!({"message": message, "severity": severity}));
    }

    pub fn write(&self) -> anyhow::Result<String> {
        let items: Vec<&Mapping> = self.items.iter().map(Document::object).collect();
        let list = json!({
            "apiVersion": API_VERSION,
            "kind": "ResourceList",
            "items": items,
            "results": self.results,
        });
        yaml::print(&list).context("cannot write the ResourceList")
    }
}

fn is_local(item: &Document) -> bool {
    (item.get(&LOCAL_CONFIG)).is_some_and(|value| value != "false" && value != false)
}
