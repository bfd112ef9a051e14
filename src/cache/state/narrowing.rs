//! Cuts a query's replies from a wider query's objects and events, as the API server's watch cache
//! does. Labels, name and namespace need no schema, so nothing else is judged here.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    cache::{
        memory::eviction::{Claim, Evictor},
        source::{failure::Failure, reader::Reader, snapshot::Listed},
    },
    merge::{Change, Gone},
    object::{EventType, LabelBits, Object},
    wire::{Codec, DecodeError, FieldSelector, LabelSelector, Shape, Status},
};

pub struct Narrowing {
    /// What the query demands beyond the wider one.
    labels: LabelSelector,
    required: LabelBits,
    fields: FieldSelector,
    wide: Codec,
    /// Set if the query wants only the metadata of whole objects.
    metadata: Option<Codec>,
}

impl Narrowing {
    /// For a query that is served by its own feed.
    pub fn none(own: &Reader) -> Self {
        Self {
            labels: LabelSelector::default(),
            required: LabelBits::default(),
            fields: FieldSelector::default(),
            wide: own.spec.codec.clone(),
            metadata: None,
        }
    }

    /// `None` unless every reply to `narrow` follows exactly from those to `wide`.
    pub fn between(wide: &Reader, narrow: &Reader) -> Option<Self> {
        let (wide_labels, wide_fields) = wide.selectors.as_deref()?;
        let (labels, fields) = narrow.selectors.as_deref()?;
        let (wide, narrow) = (&wide.spec, &narrow.spec);
        let (from, to) = (wide.codec.encoding(), narrow.codec.encoding());
        let is_alike = from.format == to.format
            && wide.resource.version == narrow.resource.version
            && wide.other_parameters == narrow.other_parameters
            && wide.codec.strips_managed_fields() == narrow.codec.strips_managed_fields();
        let metadata = match (from.shape, to.shape) {
            _ if !is_alike => return None,
            (Shape::Object, Shape::Metadata(_)) => Some(narrow.codec.clone()),
            (Shape::Object | Shape::Metadata(_), _) if from == to => None,
            _ => return None,
        };
        let labels = labels.beyond(wide_labels)?;
        Some(Self {
            required: labels.required(),
            labels,
            fields: fields
                .beyond(wide_fields)
                .filter(FieldSelector::names_only_keys)?,
            wide: wide.codec.clone(),
            metadata,
        })
    }

    /// The codec of the query's replies, given what the wider query's has `learnt` from upstream.
    pub fn codec(&self, learnt: Codec) -> Codec {
        self.metadata.clone().unwrap_or(learnt)
    }

    pub fn selects(&self, object: &Object) -> bool {
        object.label_bits.may_include(self.required)
            && !object.is_stub()
            && self.fields.matches_key(&object.key) == Some(true)
            && self.labels.matches_with(|key| self.wide.label(object, key))
    }

    /// Whether [`Self::cut`] makes objects of its own.
    pub fn copies(&self) -> bool {
        self.metadata.is_some()
    }

    /// A selected object in the query's shape.
    pub fn cut(&self, object: &Object) -> Result<Object, DecodeError> {
        match &self.metadata {
            Some(codec) => codec.metadata_of(object),
            None => Ok(object.clone()),
        }
    }

    /// Brings objects that were selected from a feed into the shape of a narrower query.
    /// Under the resource's lock there is no `evictor`.
    pub fn cut_list(
        &self,
        mut listed: Listed,

        evictor: Option<&Evictor>,
    ) -> Result<Arc<Listed>, Failure> {
        listed.codec = self.codec(listed.codec);
        let mut bytes = size_of_val(listed.snapshot.objects.as_slice());
        let mut charge = |bytes| match evictor {
            Some(evictor) => evictor.resize(&mut listed.charge, bytes, Claim::Unused),
            None => listed.charge.resize(bytes),
        };
        charge(bytes)?;
        if self.copies() {
            for object in &mut listed.snapshot.objects {
                let unusable =
                    |error| Status::bad_gateway(format!("nsmux cannot use an object: {error}"));
                *object = self.cut(object).map_err(unusable)?;
                bytes += object.body.len();
                charge(bytes)?;
            }
        }
        Ok(Arc::new(listed))
    }

    /// Whether the query's watchers get an event for the change.
    pub fn sees(&self, change: &Change) -> bool {
        self.selects(&change.event.object)
            || change
                .relabelled
                .as_deref()
                .is_some_and(|it| self.selects(it))
    }

    /// The change as the query's watchers see it, if they do.
    pub fn frame(&self, change: &Change) -> Result<Option<Bytes>, Gone> {
        let (event, previous) = (&change.event, change.relabelled.as_deref());
        let is_selected = self.selects(&event.object);
        let frame = match previous.filter(|it| self.selects(it) != is_selected) {
            None if !is_selected => return Ok(None),
            None if !self.copies() => Ok(event.frame.clone()),
            None => self.event(event.kind, &event.object),
            Some(_) if is_selected => self.event(EventType::Added, &event.object),
            Some(previous) => (self.wide.with_rv(previous, event.object.rv))
                .and_then(|left| self.event(EventType::Deleted, &left)),
        };
        frame.map(Some).map_err(|_| Gone::BadEvent)
    }

    fn event(&self, kind: EventType, object: &Object) -> Result<Bytes, DecodeError> {
        let codec = self.metadata.as_ref().unwrap_or(&self.wide);
        Ok(codec.event(kind, &self.cut(object)?))
    }
}
