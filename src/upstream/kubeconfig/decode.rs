//! Turns a document's values into types, paths and bytes, as Go does.

use std::path::{Component, Path, PathBuf};

use anyhow::{anyhow, bail};
use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::upstream::tls::Pem;

const GO_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// Absent, null and empty fields are all the same, and `extensions` are left out.
///
/// An error names the field and never quotes its value, which may be a secret.
pub fn typed<T: DeserializeOwned>(value: &Value) -> anyhow::Result<T> {
    let value = match value {
        Value::Null => json!({}),
        given => without_blanks(given),
    };
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, message) = (error.path().to_string(), error.inner().to_string());
        let field = if path == "." { "it" } else { &path };
        match message.rsplit_once(", expected ") {
            Some((_, "a string")) => anyhow!("{field} must be text, so put it in quotes"),
            Some((_, "a boolean")) => anyhow!("{field} must be true or false, without quotes"),
            Some((_, "a sequence")) => anyhow!("{field} must be a list"),
            Some((_, choices)) if choices.starts_with("one of") => {
                anyhow!("{field} must be {choices}")
            }
            None if message.starts_with("missing field") => anyhow!("{field} has a {message}"),
            _ => anyhow!("{field} must be a mapping"),
        }
    })
}

fn without_blanks(value: &Value) -> Value {
    match value {
        Value::Object(fields) => (fields.iter())
            .filter(|(key, value)| !value.is_null() && *value != "" && *key != "extensions")
            .map(|(key, value)| (key.clone(), without_blanks(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_blanks).collect(),
        scalar => scalar.clone(),
    }
}

/// The text may be wrapped over lines.
pub fn base64(field: &str, text: &str) -> anyhow::Result<Vec<u8>> {
    let data = GO_BASE64.decode(text.replace(['\r', '\n'], ""));
    data.map_err(|_| anyhow!("{field} is not base64"))
}

/// The `file` that `field` names, or the `data` of its `-data` twin.
pub fn pem(
    field: &str,
    file: Option<&str>,
    data: Option<&str>,
    folder: &Path,
) -> anyhow::Result<Option<Pem>> {
    Ok(match (file, data) {
        (None, None) => None,
        (Some(path), None) => Some(Pem::File(resolve(folder, path))),
        (None, Some(text)) => Some(Pem::Data(base64(&format!("{field}-data"), text)?)),
        (Some(_), Some(_)) => bail!("it has both {field} and {field}-data; remove one"),
    })
}

/// Like Go's `filepath.Join`, this takes `..` by the name, wherever a symlink leads.
pub fn resolve(folder: &Path, path: &str) -> PathBuf {
    if Path::new(path).is_absolute() {
        return path.into();
    }
    let mut resolved = PathBuf::new();
    for part in folder.join(path).components() {
        if part != Component::ParentDir || !resolved.pop() {
            resolved.push(part);
        }
    }
    resolved
}
