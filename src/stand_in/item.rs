//! One stand-in object, and the selectors that nsmux can apply to it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    object::Rv,
    sets::View,
    wire::{FieldSelector, LabelSelector, Resource, SelectorError},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub name: String,
    pub content: Value,
    /// Of an object that upstream holds. It is shown as it is, or updates would conflict.
    pub real_rv: Option<Rv>,
    labels: BTreeMap<String, String>,
}

impl Item {
    /// It gets no UID. An owner reference to an invented one would have its holder deleted.
    pub fn made_up(content: Value) -> Self {
        let labels = content.pointer("/metadata/labels").cloned();
        Self {
            name: text(&content, "/metadata/name").into(),
            labels: serde_json::from_value(labels.unwrap_or_default()).unwrap_or_default(),
            real_rv: None,
            content,
        }
    }

    pub fn real(content: Value, rv: Rv) -> Self {
        Self {
            real_rv: Some(rv),
            ..Self::made_up(content)
        }
    }

    /// The string at a JSON pointer, or the empty one.
    pub fn text(&self, pointer: &str) -> &str {
        text(&self.content, pointer)
    }

    /// Whether this is another object of the same name.
    pub fn replaces(&self, old: &Self) -> bool {
        let uids = [self, old].map(|item| item.text("/metadata/uid"));
        matches!(uids, [new, old] if new != old && !new.is_empty() && !old.is_empty())
    }
}

fn text<'a>(content: &'a Value, pointer: &str) -> &'a str {
    let value = content.pointer(pointer).and_then(Value::as_str);
    value.unwrap_or_default()
}

#[derive(Debug, Default)]
pub struct Selector {
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Selector {
    pub fn parse(labels: &str, fields: &str) -> Result<Self, SelectorError> {
        Ok(Self {
            labels: LabelSelector::parse(labels)?,
            fields: FieldSelector::parse(fields)?,
        })
    }

    /// The kind's configured selectors apply to the objects themselves, so that a reload of them
    /// shows as events.
    pub fn configured(view: &View, resource: &Resource) -> Self {
        let kind = view.cluster_kind(resource);
        let parsed =
            kind.and_then(|kind| Self::parse(&kind.label_selector, &kind.field_selector).ok());
        parsed.unwrap_or_default()
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.fields()
    }

    /// A field that nsmux cannot judge leaves no object out.
    pub fn admits(&self, item: &Item) -> bool {
        let by_fields = self.fields.matches(|field| match field {
            "metadata.name" => Some(&item.name),
            "metadata.namespace" => Some(""),
            "status.phase" => Some(item.text("/status/phase")),
            _ => None,
        });
        by_fields != Some(false) && self.labels.matches(&item.labels)
    }
}
