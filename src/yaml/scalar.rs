//! What a scalar means to go-yaml, once Kubernetes has turned it into JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

const NULL: [&str; 5] = ["", "~", "null", "Null", "NULL"];

#[derive(Debug)]
pub struct Scalar {
    /// As it is spelt, less quotes and escapes.
    pub text: Box<str>,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    /// Without quotes or a tag, so the spelling decides the type.
    Plain,
    Text,
    Binary,
    Null,
    Bool,
    Number,
}

impl Scalar {
    pub(super) fn new(text: Box<str>, style: ScalarStyle, tag: Option<&Tag>) -> Self {
        let name = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
        let form = match name.as_deref() {
            Some("binary") => Form::Binary,
            Some("null") => Form::Null,
            Some("bool") => Form::Bool,
            Some("int" | "float") => Form::Number,
            _ if tag.is_none() && style == ScalarStyle::Plain => Form::Plain,
            _ => Form::Text,
        };
        Self { text, form }
    }

    pub fn is_plain(&self) -> bool {
        self.form == Form::Plain
    }

    pub fn is_null(&self) -> bool {
        self.is_plain() && NULL.contains(&&*self.text)
    }

    pub fn to_json(&self) -> Result<Value, String> {
        match self.form {
            Form::Text => Ok((*self.text).into()),
            Form::Binary => binary(&self.text),
            form => match (form, plain(&self.text)?) {
                (Form::Plain, value)
                | (Form::Null, value @ Value::Null)
                | (Form::Bool, value @ Value::Bool(_))
                | (Form::Number, value @ Value::Number(_)) => Ok(value),
                _ => Err("the value does not fit its tag".into()),
            },
        }
    }
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        _ if NULL.contains(&text) => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err(format!(
                "Kubernetes has no number {text}; put it in quotes if it is text"
            ));
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Number::from_i128(sign * magnitude)
}

fn float(text: &str) -> Option<Number> {
    let value: f64 = text.parse().ok()?;
    // Go prints a whole float without a fraction, so `replicas: 2.0` is an integer by the time
    // that the API server sees it.
    if value.fract() == 0.0 && value.abs() < 1e15 {
        return Some(Number::from(value as i64));
    }
    Number::from_f64(value)
}

fn binary(text: &str) -> Result<Value, String> {
    let text: String = text.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD
        .decode(text)
        .map_err(|_| "!!binary takes base64")?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
