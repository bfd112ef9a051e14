//! What a tree means to Kubernetes.

use serde_json::{Map, Value as Json};

use super::{Error, Node, Value};

impl Node {
    /// The JSON that kubectl would send for it.
    pub fn to_json(&self) -> Result<Json, Error> {
        match &self.value {
            Value::Scalar(scalar) => scalar.to_json().map_err(|why| self.error(why)),
            Value::List(items) => {
                let mut array = Vec::with_capacity(items.len());
                for item in items.iter() {
                    array.push(item.to_json()?);
                }
                Ok(array.into())
            }
            Value::Map(entries) => {
                let mut object = Map::with_capacity(entries.len());
                self.add_to(&mut object)?;
                Ok(object.into())
            }
        }
    }

    /// Of two equal keys the later wins, also when it comes from a merge.
    fn add_to(&self, object: &mut Map<String, Json>) -> Result<(), Error> {
        let Value::Map(entries) = &self.value else {
            return Err(self.error("<< takes a mapping or a list of mappings"));
        };
        for (key, node) in entries.iter() {
            if !key.is_merge_key() {
                object.insert(key.to_key()?, node.to_json()?);
            } else if let Value::List(sources) = &node.value {
                let mut sources = sources.iter().rev();
                sources.try_for_each(|source| source.add_to(object))?;
            } else {
                node.add_to(object)?;
            }
        }
        Ok(())
    }

    fn is_merge_key(&self) -> bool {
        matches!(&self.value, Value::Scalar(scalar) if scalar.is_plain() && &*scalar.text == "<<")
    }

    fn to_key(&self) -> Result<String, Error> {
        if !matches!(self.value, Value::Scalar(_)) {
            return Err(self.error("a key must be text; if this is a template, render it first"));
        }
        match self.to_json()? {
            Json::String(key) => Ok(key),
            Json::Null => Err(self.error("a key cannot be null; put it in quotes")),
            other => Ok(other.to_string()),
        }
    }
}
