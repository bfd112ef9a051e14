//! Reads fields as Go does: absent, null and empty are all the same.

use std::path::{Component, Path, PathBuf};

use anyhow::{anyhow, bail};
use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use crate::upstream::tls::Pem;

const GO_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// A value, and its name for messages.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub name: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            name: String::new(),
        }
    }

    pub fn get(&self, key: &str) -> anyhow::Result<Self> {
        if !matches!(self.value, Value::Null | Value::Object(_)) {
            return Err(self.mistyped("a mapping"));
        }
        let dot = if self.name.is_empty() { "" } else { "." };
        Ok(Self {
            value: self.value.get(key).unwrap_or(&Value::Null),
            name: format!("{}{dot}{key}", self.name),
        })
    }

    pub fn is_given(&self) -> bool {
        !self.value.is_null()
    }

    pub fn as_text(&self) -> anyhow::Result<&'a str> {
        match self.value {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            Value::Bool(_) | Value::Number(_) => Err(self.mistyped("text, so put it in quotes")),
            _ => Err(self.mistyped("text")),
        }
    }

    pub fn text(&self, key: &str) -> anyhow::Result<Option<&'a str>> {
        Ok(Some(self.get(key)?.as_text()?).filter(|text| !text.is_empty()))
    }

    pub fn required(&self, key: &str) -> anyhow::Result<&'a str> {
        let name = self.get(key)?.name;
        self.text(key)?.ok_or_else(|| anyhow!("{name} is missing"))
    }

    pub fn flag(&self, key: &str) -> anyhow::Result<bool> {
        let field = self.get(key)?;
        match field.value {
            Value::Null => Ok(false),
            Value::Bool(flag) => Ok(*flag),
            _ => Err(field.mistyped("true or false, without quotes")),
        }
    }

    pub fn list(&self, key: &str) -> anyhow::Result<Vec<Self>> {
        let field = self.get(key)?;
        let item = |(index, value)| Self {
            value,
            name: format!("{}[{index}]", field.name),
        };
        match field.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(field.mistyped("a list")),
        }
    }

    pub fn texts(&self, key: &str) -> anyhow::Result<Vec<&'a str>> {
        self.list(key)?.iter().map(Self::as_text).collect()
    }

    /// It may be wrapped over lines.
    pub fn base64(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let name = self.get(key)?.name;
        let decode = |text: &str| GO_BASE64.decode(text.replace(['\r', '\n'], ""));
        let data = self.text(key)?.map(decode).transpose();
        data.map_err(|_| anyhow!("{name} is not base64"))
    }

    /// The file at `key`, or the bytes at `key-data`.
    pub fn pem(&self, key: &str, folder: &Path) -> anyhow::Result<Option<Pem>> {
        match (self.text(key)?, self.base64(&format!("{key}-data"))?) {
            (None, data) => Ok(data.map(Pem::Data)),
            (Some(path), None) => Ok(Some(Pem::File(resolve(folder, path)))),
            (Some(_), Some(_)) => bail!("it has both {key} and {key}-data; remove one"),
        }
    }

    fn mistyped(&self, expected: &str) -> anyhow::Error {
        let name = if self.name.is_empty() {
            "it"
        } else {
            &self.name
        };
        anyhow!("{name} must be {expected}")
    }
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
