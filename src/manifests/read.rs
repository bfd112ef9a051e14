//! Splits a file into objects, as `kubectl apply -f` does.

use anyhow::{anyhow, bail};
use serde_json::Value;

use super::{
    document::{Document, Place},
    yaml,
};

/// Reads a YAML stream or a run of JSON objects. A `List` gives its items.
pub fn read(file: &str, text: &str) -> anyhow::Result<Vec<Document>> {
    let looks_like_json = text
        .trim_start()
        .strip_prefix('{')
        .is_some_and(|rest| rest.trim_start().starts_with('"'));
    if looks_like_json {
        // It may yet be YAML in flow style, or JSON objects with --- between them.
        read_json(file, text).or_else(|error| read_yaml(file, text).map_err(|_| error))
    } else {
        read_yaml(file, text)
    }
}

fn read_json(file: &str, text: &str) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut place = place(file, 0, 1);
    let mut counted = 0;
    loop {
        let rest = text.get(values.byte_offset()..).unwrap_or_default();
        let start = text.len() - rest.trim_start().len();
        let skipped = text.get(counted..start).unwrap_or_default();
        place.line += skipped.matches('\n').count();
        place.document += 1;
        counted = start;
        match values.next() {
            None => return Ok(documents),
            Some(Ok(value)) => add(&mut documents, &place, value, None)?,
            Some(Err(error)) => {
                place.line = error.line();
                let message = error.to_string();
                let reason = message.split(" at line ").next().unwrap_or_default();
                bail!("{place}: {reason}");
            }
        }
    }
}

fn read_yaml(file: &str, text: &str) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut number = 1;
    for (first_line, source) in split(text) {
        let value = yaml::parse(&source).map_err(|error| {
            let last = source.lines().count().max(1);
            let line = first_line + error.line.clamp(1, last) - 1;
            anyhow!("{}: {}", place(file, number, line), error.message)
        })?;
        if value.is_null() {
            continue;
        }
        let heading = source
            .lines()
            .take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'))
            .count();
        let place = place(file, number, first_line + heading);
        add(&mut documents, &place, value, Some(source))?;
        number += 1;
    }
    Ok(documents)
}

/// The text between `---` lines, each part with the number of its first line.
fn split(text: &str) -> Vec<(usize, String)> {
    let mut parts = Vec::new();
    let (mut first_line, mut part) = (1, String::new());
    for (number, mut line) in (1..).zip(text.lines()) {
        let after_marker = line
            .strip_prefix("---")
            .filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '#']));
        if let Some(rest) = after_marker {
            parts.push((first_line, std::mem::take(&mut part)));
            line = rest.trim();
            first_line = number + usize::from(line.is_empty());
            if line.is_empty() {
                continue;
            }
        }
        part.push_str(line);
        part.push('\n');
    }
    parts.push((first_line, part));
    parts
}

fn add(
    documents: &mut Vec<Document>,
    place: &Place,
    value: Value,
    source: Option<String>,
) -> anyhow::Result<()> {
    let Value::Object(object) = value else {
        bail!("{place}: expected a Kubernetes object, with apiVersion and kind");
    };
    let document = Document::read(place.clone(), object, source);
    for key in ["apiVersion", "kind"] {
        if document.text(&[key]).is_none() {
            bail!("{place}: the object has no {key}");
        }
    }
    if let Some(item_kind) = document.kind().strip_suffix("List")
        && (item_kind.is_empty() || document.get(&["items"]).is_some())
    {
        for mut item in document.parse::<Vec<Value>>(&["items"])? {
            // The items of a typed list, such as PodList, leave out their type.
            if let Some(item) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                let api_version = document.text(&["apiVersion"]);
                item.entry("apiVersion").or_insert(api_version.into());
                item.entry("kind").or_insert(item_kind.into());
            }
            add(documents, place, item, None)?;
        }
        return Ok(());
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
    Place {
        file: file.into(),
        document,
        line,
    }
}
