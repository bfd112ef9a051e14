//! The claims of a JWT. Its signature is not checked, so use this only on nsmux's own tokens.

use base64::prelude::*;
use serde_json::Value;

/// In Unix time.
pub fn expiry(token: &str) -> Option<u64> {
    Some(claim(token, "exp")?.as_f64()? as u64)
}

pub fn subject(token: &str) -> Option<String> {
    Some(claim(token, "sub")?.as_str()?.into())
}

pub fn issuer(token: &str) -> Option<String> {
    Some(claim(token, "iss")?.as_str()?.into())
}

fn claim(token: &str, name: &str) -> Option<Value> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?);
    let claims: Value = serde_json::from_slice(&claims.ok()?).ok()?;
    claims.get(name).cloned()
}
