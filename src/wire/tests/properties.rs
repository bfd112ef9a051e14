//! Seeded property tests. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other runs.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, contextualize_config},
};
use serde_json::{Map, Value, json};

use super::{
    laws::{self, codec, split},
    reply,
};
use crate::{
    object::{EventType, Key, Rv},
    wire::{Decoded, Encoding, Format, ListMeta},
};

fn config() -> Config {
    contextualize_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// Rich in what could mislead a scanner.
fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "a",
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        " ",
        "\n",
        "\u{e9}",
        "\u{1f600}",
    ];
    vec(select(pieces.to_vec()), 0..8).prop_map(|pieces| pieces.concat())
}

fn tree() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        let decoys = vec![
            "metadata",
            "name",
            "resourceVersion",
            "managedFields",
            "items",
            "kind",
        ];
        let key = prop_oneof![select(decoys).prop_map(String::from), text()];
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(key, inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// An object with its members in any order.
fn shuffled(members: Vec<(&'static str, Value)>) -> impl Strategy<Value = Value> {
    Just(members).prop_shuffle().prop_map(Value::from_iter)
}

/// A list's item, without `kind` and `apiVersion`.
fn item() -> impl Strategy<Value = Value> {
    let metadata =
        (text(), 1..u64::MAX, tree(), tree()).prop_flat_map(|(name, rv, owned, other)| {
            shuffled(vec![
                ("name", format!("x{name}").into()),
                ("namespace", "a".into()),
                ("resourceVersion", rv.to_string().into()),
                ("managedFields", owned),
                ("labels", json!({"a": "b", "name": name})),
                ("annotations", other),
            ])
        });
    (metadata, tree(), tree()).prop_flat_map(|(metadata, spec, status)| {
        shuffled(vec![
            ("metadata", metadata),
            ("spec", spec),
            ("status", status),
        ])
    })
}

fn print(value: &Value, pretty: bool) -> Vec<u8> {
    if pretty {
        format!("{value:#}\n").into_bytes()
    } else {
        format!("{value}\n").into_bytes()
    }
}

fn typed(item: &Value) -> Value {
    let mut object = Map::from_iter([
        ("kind".into(), "ConfigMap".into()),
        ("apiVersion".into(), "v1".into()),
    ]);
    object.extend(item.as_object().unwrap().clone());
    object.into()
}

fn stripped(item: &Value, strip: bool) -> Value {
    let mut item = item.clone();
    if strip {
        item["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("managedFields");
    }
    item
}

fn identity(item: &Value) -> (Key, Rv) {
    let field = |name: &str| item["metadata"][name].as_str().unwrap();
    (
        Key::new("a", field("name")),
        field("resourceVersion").parse().unwrap(),
    )
}

/// A real reply with a few bytes overwritten, and perhaps cut short.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let stems = ["json", "protobuf", "metadata-v1beta1", "table", "custom"];
    let name = (select(stems.to_vec()), select(vec!["list", "watch"]));
    let byte = prop_oneof![any::<u8>(), select(b"\"\\{}[],:\n".to_vec())];
    let edits = vec((any::<Index>(), byte), 0..4);
    (name, edits, any::<Option<Index>>()).prop_map(|((stem, suffix), edits, cut)| {
        let mut bytes = reply(&format!("{stem}.{suffix}"));
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        bytes
    })
}

fn words(words: &'static str, most: usize) -> impl Strategy<Value = String> {
    vec(select(words.split(' ').collect::<Vec<_>>()), 0..most).prop_map(|words| words.concat())
}

fn request() -> impl Strategy<Value = String> {
    let path = words(
        "/api/v1 /apis/apps/v1 /watch /namespaces /a /pods /status / %2F %",
        6,
    );
    let keys = "watch labelSelector fieldSelector resourceVersion resourceVersionMatch limit \
                continue timeout timeoutSeconds sendInitialEvents includeObject";
    let key = select(keys.split(' ').collect::<Vec<_>>());
    let value = words(
        "0 1 - . s a Exact NotOlderThan None = ! , +in+( ) \\ % ; \u{e9}",
        4,
    );
    let query = vec(
        (key, value).prop_map(|(key, value)| format!("{key}={value}")),
        0..4,
    );
    let accept = words(
        ",application/json ,application/yaml ,application/vnd.kubernetes.protobuf ,*/* ;q=0.5 \
         ;q=NaN ;as=Table ;as=PartialObjectMetadata List ;g=meta.k8s.io;v=v1 beta1 ;stream=watch",
        8,
    );
    (path, query, accept)
        .prop_map(|(path, query, accept)| format!("{path}?{}\n{accept}", query.join("&")))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_scan_of_a_list_agrees_with_serde_json(
        items in vec(item(), 0..4), pretty: bool, strip: bool, cut: Index,
    ) {
        let list = |items: Vec<Value>| json!({
            "kind": "ConfigMapList", "apiVersion": "v1",
            "metadata": {"resourceVersion": "9"}, "items": items,
        });
        let body = print(&list(items.clone()), pretty);
        let codec = codec(Encoding::JSON, strip);
        prop_assert!(codec.decode_list(&body[..cut.index(body.len() - 1)]).is_err());

        let read = codec.decode_list(&body).unwrap();
        prop_assert_eq!(read.objects.len(), items.len());
        for (object, item) in read.objects.iter().zip(&items) {
            prop_assert_eq!((object.key.clone(), object.rv), identity(item));
            let event: Value = serde_json::from_slice(&codec.event(EventType::Added, object))?;
            prop_assert_eq!(&event["object"], &typed(&stripped(item, strip)));
            let label = codec.label(object, "name");
            prop_assert_eq!(label.as_deref(), item["metadata"]["labels"]["name"].as_str());
        }
        let meta = ListMeta { rv: read.rv, ..ListMeta::default() };
        let sent = read.codec.list(meta, read.objects).collect::<Vec<_>>().concat();
        let expected = list(items.iter().map(|item| stripped(item, strip)).collect());
        prop_assert_eq!(serde_json::from_slice::<Value>(&sent)?, expected);
    }

    #[test]
    fn json_events_survive_any_chunking_and_leave_on_one_line(
        items in vec(item(), 1..4), pretty: bool, strip: bool, sizes in vec(0..40_usize, 0..200),
    ) {
        let event = |item: &Value| json!({"type": "MODIFIED", "object": typed(item)});
        let body: Vec<u8> = items.iter().flat_map(|item| print(&event(item), pretty)).collect();
        let (frames, outcome) = split(Format::Json, &body, sizes.into_iter());
        prop_assert_eq!((frames.len(), outcome), (items.len(), Ok(())));
        for (frame, item) in frames.iter().zip(&items) {
            let Ok(Decoded::Event(read)) = codec(Encoding::JSON, strip).decode_event(frame) else {
                panic!("{frame:?}");
            };
            prop_assert_eq!((read.object.key, read.object.rv), identity(item));
            prop_assert_eq!(memchr::memchr(b'\n', &read.frame), Some(read.frame.len() - 1));
            let sent: Value = serde_json::from_slice(&read.frame)?;
            prop_assert_eq!(sent, event(&stripped(item, strip)));
        }
    }

    #[test]
    fn protobuf_frames_survive_any_chunking(
        messages in vec(vec(any::<u8>(), 0..300), 0..5), sizes in vec(0..9_usize, 0..200),
    ) {
        let frame = |message: &Vec<u8>| [&(message.len() as u32).to_be_bytes()[..], message].concat();
        let expected: Vec<_> = messages.iter().map(frame).collect();
        let (frames, outcome) = split(Format::Protobuf, &expected.concat(), sizes.into_iter());
        prop_assert_eq!(outcome, Ok(()));
        prop_assert_eq!(frames, expected);
    }

    #[test]
    fn damaged_watches_split_alike_in_any_chunks(body in damaged()) {
        laws::frames(&body);
    }

    #[test]
    fn damaged_replies_are_refused_or_read_as_serde_json_reads_them(body in damaged()) {
        laws::scan(&body);
    }

    #[test]
    fn any_request_is_understood_or_refused_with_a_status(requests in vec(request(), 8)) {
        requests.iter().for_each(|request| laws::request(request.as_bytes()));
    }

    #[test]
    fn any_continue_token_survives_a_url_or_is_refused(bytes: Vec<u8>, key in text()) {
        laws::token(&bytes);
        laws::token(key.as_bytes());
    }
}
