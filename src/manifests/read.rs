//! Splits a file into objects, as `kubectl apply -f` does.

use std::borrow::Cow;

use anyhow::{anyhow, bail};
use serde_json::Value;

use super::{
    Notes,
    document::{Document, Mapping, Place},
};
use crate::yaml::{self, Budget};

/// Reads the files of one input, which share the limit on its size.
#[derive(Default)]
pub struct Reader {
    budget: Budget,
    pub notes: Notes,
}

impl Reader {
    /// Reads a YAML stream or a run of JSON objects. A `List` gives its items.
    pub fn read(&mut self, file: &str, text: &str) -> anyhow::Result<Vec<Document>> {
        let mut documents = Vec::new();
        for (place, root) in self.roots(file, text)? {
            add(&mut documents, &place, root)?;
        }
        Ok(documents)
    }

    /// The same, with each `List` left whole.
    pub(super) fn roots(
        &mut self,
        file: &str,
        text: &str,
    ) -> anyhow::Result<Vec<(Place, Document)>> {
        let text = self.skip_helm_pulls(file, text);
        let parsed = yaml::read(&text, &mut self.budget);
        let failure = |number, error: &yaml::Error| {
            anyhow!("{}: {}", place(file, number, error.line), error.message)
        };
        // So that input past the limit is refused before any of it is expanded.
        if let Some(Err(error)) = parsed.last() {
            return Err(failure(parsed.len(), error));
        }
        let mut documents = Vec::new();
        for (number, yaml::Document { root, source }) in (1..).zip(parsed.into_iter().flatten()) {
            let value = root.to_json().map_err(|error| failure(number, &error))?;
            let source = source.map(|text| text.lines().flat_map(|line| [line, "\n"]).collect());
            let place = place(file, number, root.line);
            let root = object(&place, value, source)?;
            documents.push((place, root));
        }
        Ok(documents)
    }

    /// Before a chart from an OCI registry, Helm prints what it pulled to standard output. With
    /// several charts in one file, that lands in the last object of the chart before. The lines
    /// become comments, so that all others keep their numbers.
    fn skip_helm_pulls<'a>(&mut self, file: &str, text: &'a str) -> Cow<'a, str> {
        if !text.contains("Pulled: ") {
            return text.into();
        }
        let mut kept = String::with_capacity(text.len());
        let mut lines = text.split_inclusive('\n').peekable();
        while let Some(line) = lines.next() {
            if line.starts_with("Pulled: ")
                && let Some(digest) = lines.next_if(|next| next.starts_with("Digest: "))
            {
                kept.extend(["# ", line, "# ", digest]);
                self.notes.insert(format!(
                    "{file}: skipped the Pulled: and Digest: lines that Helm prints before a chart"
                ));
            } else {
                kept.push_str(line);
            }
        }
        kept.into()
    }
}

/// For a file that kubectl will apply as it is. Fails on each way to divide documents that we
/// forgive and kubectl does not, since kubectl would then skip an object that we have seen.
pub fn require_plain(file: &str, bytes: &[u8]) -> anyhow::Result<()> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    for (number, line) in (1..).zip(text.lines()) {
        let after_marker = line.strip_prefix("---").map(str::trim_start);
        let why = if line.contains('\r') {
            "a carriage return within a line"
        } else if line.starts_with('\u{feff}') {
            "a byte-order mark within the file"
        } else if after_marker.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('#')) {
            "text after ---"
        } else if line.starts_with("...") || line.starts_with('%') {
            "a document's end marker, or a directive"
        } else if line.starts_with("Pulled: ") {
            "a message of Helm's"
        } else {
            continue;
        };
        bail!("{file}: line {number}: kubectl may read {why} in another way; remove it");
    }
    Ok(())
}

/// Reads an input of one file.
#[cfg(test)]
pub fn read(file: &str, text: &str) -> anyhow::Result<Vec<Document>> {
    Reader::default().read(file, text)
}

pub fn object(place: &Place, value: Value, source: Option<String>) -> anyhow::Result<Document> {
    let Value::Object(object) = value else {
        bail!("{place}: expected a Kubernetes object, with apiVersion and kind");
    };
    let document = Document::read(place.clone(), object, source);
    for key in ["apiVersion", "kind"] {
        if document.text(&[key]).is_none() {
            bail!("{place}: the object has no {key}");
        }
    }
    Ok(document)
}

/// Adds an object, or the items of a list.
pub fn add(documents: &mut Vec<Document>, place: &Place, document: Document) -> anyhow::Result<()> {
    if let Some(item_kind) = document.kind().strip_suffix("List")
        && (item_kind.is_empty() || document.get(&["items"]).is_some())
    {
        for mut item in document.parse::<Vec<Value>>(&["items"])? {
            // The items of a typed list, such as PodList, leave out their type.
            let is_untyped = |item: &&mut Mapping| {
                !item.contains_key("kind") && !item.contains_key("apiVersion")
            };
            if let Some(item) = item
                .as_object_mut()
                .filter(is_untyped)
                .filter(|_| !item_kind.is_empty())
            {
                item.insert("apiVersion".into(), document.text(&["apiVersion"]).into());
                item.insert("kind".into(), item_kind.into());
            }
            add(documents, place, object(place, item, None)?)?;
        }
        return Ok(());
    }
    if document.object().contains_key("items") {
        return Err(document.error(
            "it has the key items, so kubectl would apply those in its place; \
             if that is meant, make its kind List",
        ));
    }
    for key in ["name", "namespace"] {
        let value = document.get(&["metadata", key]);
        if value.is_some_and(|value| !value.is_string()) {
            bail!("{place}: metadata.{key} must be text; put it in quotes");
        }
    }
    documents.push(document);
    Ok(())
}

fn place(file: &str, document: usize, line: usize) -> Place {
    Place::File {
        file: file.into(),
        document,
        line,
    }
}
