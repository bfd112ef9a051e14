//! What must hold for any bytes at all. The property tests and the fuzz targets share these.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde_json::Value;

use crate::{
    object::{EventType, Key, LabelBits, Object, Rv},
    wire::{
        Codec, ContinueToken, DecodeError, Decoded, Encoding, FieldSelector, Format, Frames,
        Include, LabelSelector, List, ListDecoder, ListMeta, ListOptions, MetaVersion, Path,
        Resource, Resume, Shape, Status, Version, negotiate, written,
    },
};

pub(crate) const ENCODINGS: [Encoding; 8] = [
    Encoding::JSON,
    encoding(Format::Protobuf, Shape::Object),
    encoding(Format::Json, Shape::Metadata(MetaVersion::V1)),
    encoding(Format::Protobuf, Shape::Metadata(MetaVersion::V1)),
    encoding(Format::Protobuf, Shape::Metadata(MetaVersion::V1Beta1)),
    encoding(
        Format::Json,
        Shape::Table(MetaVersion::V1, Include::Metadata),
    ),
    encoding(Format::Json, Shape::Table(MetaVersion::V1, Include::Object)),
    encoding(Format::Json, Shape::Table(MetaVersion::V1, Include::None)),
];

const fn encoding(format: Format, shape: Shape) -> Encoding {
    Encoding { format, shape }
}

pub(crate) fn config_maps() -> Resource {
    Resource {
        version: "v1".into(),
        plural: "configmaps".into(),
        kind: "ConfigMap".into(),
        ..Resource::default()
    }
}

pub(crate) fn codec(encoding: Encoding, strip: bool) -> Codec {
    Codec::new(&config_maps(), encoding, strip, 1 << 20)
}

/// The input is a request's target, a newline, and its `Accept` header.
pub fn request(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (target, accept) = text.split_once('\n').unwrap_or((&text, ""));
    let (raw_path, query) = target.split_once('?').unwrap_or((target, ""));

    // However a path is spelt, it names the same thing.
    let path = Path::parse(raw_path);
    let respelt: String = percent_encoding::percent_decode_str(raw_path)
        .map(|byte| format!("%{byte:02X}"))
        .collect();
    assert_eq!(Path::parse(&(respelt + "/")), path);

    let legacy_watch = path.is_some_and(|path| path.legacy_watch);
    let watch = ListOptions::is_watch(query, legacy_watch);
    match ListOptions::parse(query, legacy_watch) {
        Ok(options) => check_options(&options, watch),
        Err(status) => check_refusal(&status, &[400, 422, 500]),
    }
    match negotiate(accept, query, watch) {
        Ok(offers) => {
            assert!(!offers.is_empty());
            for offer in offers {
                assert!(!(watch && offer.yaml));
                let asked = negotiate(offer.encoding.upstream_accept(watch), query, watch);
                assert_eq!(asked.unwrap()[0].encoding, offer.encoding);
            }
        }
        Err(status) => check_refusal(&status, &[400, 406]),
    }
}

fn check_options(options: &ListOptions, watch: bool) {
    assert_eq!(options.watch, watch);
    assert_ne!(options.resource_version, Version::At(Rv(0)));
    if options.continue_token.is_some() {
        assert!(!watch && !matches!(options.resource_version, Version::At(_)));
    }
    // No client's selector can swallow one that the configuration adds after it.
    if !options.label_selector.is_empty() {
        let joined = LabelSelector::parse(&format!("{},required", options.label_selector));
        assert!(!joined.unwrap().matches(&Default::default()));
    }
    let joined = FieldSelector::parse(&format!("{},metadata.name=a", options.field_selector));
    assert_eq!(joined.unwrap().matches_key(&Key::new("", "b")), Some(false));
}

fn check_refusal(status: &Status, codes: &[u16]) {
    assert!(codes.contains(&status.code), "{status:?}");
    let read = Status::from_reply(status.code, &Default::default(), &status.to_json());
    assert_eq!(&read, status);
}

/// The input is a watch's body.
pub fn frames(input: &[u8]) {
    check_frames(Format::Json, input);
    check_frames(Format::Protobuf, input);
}

fn check_frames(format: Format, body: &[u8]) {
    let whole = split(format, body, [body.len()].into_iter());
    let sizes = (0..).map(|step| (body.len() + step * 7) % 23);
    assert_eq!(split(format, body, sizes), whole);
    assert_eq!(split(format, body, std::iter::repeat(1)), whole);

    let (frames, outcome) = whole;
    if format == Format::Protobuf {
        assert!(body.starts_with(&frames.concat()));
        assert_eq!(outcome.is_ok(), frames.concat() == body);
        return;
    }
    let values: Vec<_> = serde_json::Deserializer::from_slice(body)
        .into_iter::<Value>()
        .map_while(|value| value.ok().filter(Value::is_object))
        .collect();
    assert!(frames.len() >= values.len());
    for (frame, value) in frames.iter().zip(values) {
        assert_eq!(parse(frame), Some(value));
    }
}

/// The frames of `body` when it arrives in chunks of these sizes, and how it ends.
pub(crate) fn split(
    format: Format,
    mut body: &[u8],
    mut sizes: impl Iterator<Item = usize>,
) -> (Vec<Bytes>, Result<(), DecodeError>) {
    let (mut splitter, mut frames) = (Frames::new(format, 1 << 20), Vec::new());
    while !body.is_empty() {
        let (chunk, rest) = body.split_at(sizes.next().unwrap_or(usize::MAX).min(body.len()));
        body = rest;
        splitter.push(Bytes::copy_from_slice(chunk));
        loop {
            match splitter.next() {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Err(error)),
            }
        }
    }
    (frames, splitter.finish())
}

/// The input is a list, an object or a watch's body.
pub fn scan(input: &[u8]) {
    Status::from_reply(500_u16, &Default::default(), input);
    for format in [Format::Json, Format::Protobuf] {
        written(encoding(format, Shape::Object).content_type(false), input);
        let (frames, _) = split(format, input, std::iter::empty());
        for encoding in ENCODINGS.into_iter().filter(|each| each.format == format) {
            let codec = codec(encoding, input.len() % 2 == 1);
            if let (Ok(object), Some(tree)) = (codec.decode_json_item(input), parse(input)) {
                let is_row = matches!(encoding.shape, Shape::Table(..));
                check_object(&object, if is_row { &tree["object"] } else { &tree });
            }
            check_list(&codec, input);
            check_event(&codec, input);
            frames.iter().for_each(|frame| check_event(&codec, frame));
        }
    }
}

fn check_event(codec: &Codec, frame: &[u8]) {
    let Ok(Decoded::Event(event)) = codec.decode_event(frame) else {
        return;
    };
    assert_eq!(codec.event(event.kind, &event.object), event.frame);
    check_rewrites(codec, &event.object);
    let Some(tree) = parse(frame).filter(|_| codec.encoding().format == Format::Json) else {
        return;
    };
    match codec.encoding().shape {
        Shape::Table(..) => check_object(&event.object, &tree["object"]["rows"][0]["object"]),
        _ => check_object(&event.object, &tree["object"]),
    }
    assert!(is_json(&event.frame));
    assert!(!event.frame.trim_ascii_end().contains(&b'\n'));
}

pub(crate) fn decode_in_pieces(
    codec: &Codec,
    body: &[u8],
    size: usize,
) -> Result<List, DecodeError> {
    let (mut decoder, mut objects) = (ListDecoder::new(codec.clone()), Vec::new());
    for chunk in body.chunks(size) {
        objects.append(&mut decoder.push(chunk)?);
    }
    let mut list = decoder.finish()?;
    objects.append(&mut list.objects);
    Ok(List { objects, ..list })
}

fn check_list(codec: &Codec, body: &[u8]) {
    let encoding = codec.encoding();
    let is_table = matches!(encoding.shape, Shape::Table(..));
    let in_pieces = decode_in_pieces(codec, body, 1 + body.len() % 7);
    let Ok(list) = codec.decode_list(body) else {
        return;
    };
    (list.objects.iter()).for_each(|object| check_rewrites(codec, object));
    if let Ok(same) = in_pieces {
        assert_eq!(
            (same.rv, same.continue_token),
            (list.rv, list.continue_token.clone())
        );
        // More, if a JSON list has its items twice.
        assert!(
            list.objects
                .iter()
                .all(|it| same.objects.iter().any(|other| other.key == it.key))
        );
    }
    let chunks = list.codec.list(ListMeta::default(), &list.objects);
    let length = chunks.byte_len();
    let again = chunks.collect::<Vec<_>>().concat();
    assert_eq!(again.len(), length);
    match encoding.format {
        Format::Protobuf => {
            assert_eq!(codec.decode_list(&again).unwrap().objects, list.objects);
            for object in list.objects.iter().filter(|object| object.rv.0 > 0) {
                let frame = codec.event(EventType::Added, object);
                let decoded = codec.decode_event(&frame);
                assert!(matches!(decoded, Ok(Decoded::Event(event)) if event.object == *object));
            }
        }
        Format::Json => {
            let Some(tree) = parse(body) else { return };
            let key = if is_table { "rows" } else { "items" };
            let items = tree[key].as_array().map_or(&[][..], Vec::as_slice);
            assert_eq!(list.objects.len(), items.len());
            for (object, item) in list.objects.iter().zip(items) {
                check_object(object, if is_table { &item["object"] } else { item });
            }
            let sent = parse(&again).unwrap();
            assert_eq!(sent[key].as_array().map_or(0, Vec::len), items.len());
        }
    }
}

/// What is cut from an object for a narrower query has the object's own labels and metadata.
fn check_rewrites(whole: &Codec, object: &Object) {
    let Encoding {
        format,
        shape: Shape::Object,
    } = whole.encoding()
    else {
        return;
    };
    // A label that the filter lacked would hide the object from a selector.
    let label = |key: &str| {
        let value = whole.label(object, key)?;
        let required = LabelBits::default().with(key.as_bytes(), &value);
        assert!(object.label_bits.may_include(required), "{key}");
        Some(value)
    };
    let partial = codec(encoding(format, Shape::Metadata(MetaVersion::V1)), false);
    let (renumbered, metadata) = (whole.with_rv(object, Rv(7)), partial.metadata_of(object));
    if format == Format::Protobuf {
        for cut in [renumbered.unwrap(), metadata.unwrap()] {
            assert_eq!(cut.key, object.key);
            assert_eq!(whole.label(&cut, "a"), label("a"));
        }
        return;
    }
    // Only the first of two members with one name is found, and no server writes such.
    let json = Codec::json_item(object);
    let Some(mut tree) = parse(&json).filter(|tree| tree.to_string().as_bytes() == json) else {
        return;
    };
    for (key, value) in tree["metadata"]["labels"].as_object().into_iter().flatten() {
        if let Some(value) = value.as_str() {
            assert_eq!(label(key).as_deref(), Some(value));
        }
    }
    if let Ok(metadata) = metadata {
        assert_eq!(
            (&metadata.key, metadata.labels()),
            (&object.key, object.labels())
        );
    }
    if object.rv > Rv(0) {
        tree["metadata"]["resourceVersion"] = "7".into();
        assert_eq!(parse(&Codec::json_item(&renumbered.unwrap())), Some(tree));
    }
}

fn parse(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok()
}

fn is_json(json: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok()
}

/// The scan read what serde_json reads.
fn check_object(object: &Object, tree: &Value) {
    let field = |name: &str| tree["metadata"][name].as_str().unwrap_or_default();
    assert_eq!(object.key, Key::new(field("namespace"), field("name")));
    let rv = field("resourceVersion");
    let rv = rv.parse().ok().filter(|_| !rv.starts_with('+'));
    assert_eq!(object.rv, rv.unwrap_or_default());
}

/// The input is a token, and also a token's content and a key to make one from.
pub fn token(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (namespace, name) = text.split_once(' ').unwrap_or(("", &text));
    let number = input.first_chunk().copied().map(u64::from_le_bytes);
    let made = ContinueToken {
        rv: number.map(Rv),
        after: Key::new(namespace, name),
        members: !number.unwrap_or_default(),
        resume: number.map(|number| Resume {
            upstream: Some(name.into()),
            remaining: usize::try_from(number).ok(),
        }),
    };
    let read = [text.to_string(), URL_SAFE_NO_PAD.encode(input)];
    for outcome in read
        .iter()
        .map(|text| ContinueToken::decode(text))
        .chain([Ok(made)])
    {
        match outcome {
            Ok(token) => {
                let query = format!("continue={}", token.encode());
                let options = ListOptions::parse(&query, false).unwrap();
                assert_eq!(options.continue_token, Some(token));
            }
            Err(status) => check_refusal(&status, &[400]),
        }
    }
}
