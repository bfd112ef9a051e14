//! The codecs against the API server's own bytes.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header};
use serde_json::{Value, json};

use super::{
    laws::{ENCODINGS, codec, config_maps, split},
    reply,
};
use crate::{
    object::{EventType, Key, Object, Rv},
    wire::{
        Codec, ContinueToken, DecodeError, Decoded, Encoding, Format, Include, LabelSelector,
        ListMeta, Resource, Shape, Status, written,
    },
};

pub(super) struct Sample {
    pub name: &'static str,
    pub codec: Codec,
    pub list: Vec<u8>,
    /// Two ADDED events and the bookmark that ends them.
    frames: Vec<Bytes>,
}

/// `table-none` is absent, because nsmux makes that from `table`.
pub(super) fn samples(strip: bool) -> Vec<Sample> {
    let names = [
        "json",
        "protobuf",
        "metadata-json",
        "metadata-protobuf",
        "metadata-v1beta1",
        "table",
        "table-object",
    ];
    let custom = Resource {
        group: "x.io".into(),
        kind: "W".into(),
        ..config_maps()
    };
    let custom = Codec::new(&custom, Encoding::JSON, strip, 1 << 20);
    let codecs = ENCODINGS.map(|encoding| codec(encoding, strip));
    let named = names.into_iter().zip(codecs).chain([("custom", custom)]);
    named.map(|(name, codec)| sample(name, codec)).collect()
}

fn sample(name: &'static str, codec: Codec) -> Sample {
    let watch = reply(&format!("{name}.watch"));
    let (frames, outcome) = split(codec.encoding().format, &watch, std::iter::empty());
    assert_eq!((frames.len(), outcome), (3, Ok(())));
    let newline: &[u8] = match codec.encoding().format {
        Format::Json => b"\n",
        Format::Protobuf => b"",
    };
    let whole = |frame: &Bytes| [frame, newline].concat().into();
    Sample {
        name,
        codec,
        list: reply(&format!("{name}.list")),
        frames: frames.iter().map(whole).collect(),
    }
}

impl Sample {
    fn watched(&self) -> Vec<Object> {
        let decode = |frame: &Bytes| match self.codec.decode_event(frame) {
            Ok(Decoded::Event(event)) => event.object,
            other => panic!("{}: {other:?}", self.name),
        };
        let mut objects: Vec<_> = self.frames[..2].iter().map(decode).collect();
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        objects
    }
}

fn body(codec: &Codec, rv: Option<Rv>, objects: &[Object]) -> Vec<u8> {
    let meta = ListMeta {
        rv,
        ..ListMeta::default()
    };
    codec.list(meta, objects).collect::<Vec<_>>().concat()
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}

fn holds(haystack: &[u8], needle: &str) -> bool {
    memchr::memmem::find(haystack, needle.as_bytes()).is_some()
}

#[test]
fn a_list_comes_out_byte_for_byte_as_it_went_in() {
    for sample in samples(false) {
        let list = sample.codec.decode_list(&sample.list).unwrap();
        let keys: Vec<_> = list
            .objects
            .iter()
            .map(|object| object.key.clone())
            .collect();
        assert_eq!(keys, [Key::new("b", "one"), Key::new("b", "two")]);
        let sent = body(&list.codec, list.rv, &list.objects);
        assert!(sent == sample.list, "{}", sample.name);
    }
}

#[test]
fn an_object_is_the_same_whether_it_was_listed_or_watched() {
    for strip in [false, true] {
        for sample in samples(strip) {
            let list = sample.codec.decode_list(&sample.list).unwrap();
            let is_table = matches!(sample.codec.encoding().shape, Shape::Table(..));
            for (listed, watched) in list.objects.iter().zip(sample.watched()) {
                assert_eq!((&listed.key, listed.rv), (&watched.key, watched.rv));
                // A row's age moves on between the two requests.
                assert!(is_table || listed.body == watched.body, "{}", sample.name);
            }
        }
    }
}

#[test]
fn metadata_and_labels_are_cut_from_an_object_as_the_api_server_cuts_them() {
    for strip in [false, true] {
        let samples = samples(strip);
        let listed = |sample: &Sample| sample.codec.decode_list(&sample.list).unwrap().objects;
        for (whole, partial) in [(0, 2), (1, 3), (1, 4)].map(|(a, b)| (&samples[a], &samples[b])) {
            for objects in [listed(whole), whole.watched()] {
                let cut = objects
                    .iter()
                    .map(|it| partial.codec.metadata_of(it).unwrap());
                assert_eq!(cut.collect::<Vec<_>>(), listed(partial), "{}", partial.name);
                let label = |key| whole.codec.label(&objects[0], key);
                assert_eq!([label("app"), label("ap")], [Some("x".into()), None]);
                let may_match = |selector| {
                    let required = LabelSelector::parse(selector).unwrap().required();
                    objects[0].label_bits.may_include(required)
                };
                let selectors = ["app=x", "app in (x,y),!z", "app!=y", "app=y", "app=x,z=x"];
                assert_eq!(selectors.map(may_match), [true, true, true, false, false]);
            }
        }
    }
}

#[test]
fn events_come_out_byte_for_byte_as_they_went_in() {
    for sample in samples(false) {
        let codec = sample.codec.decode_list(&sample.list).unwrap().codec;
        for (index, frame) in sample.frames[..2].iter().enumerate() {
            let Ok(Decoded::Event(event)) = codec.decode_event(frame) else {
                panic!("{}", sample.name);
            };
            assert!(
                event
                    .frame
                    .as_ptr_range()
                    .contains(&event.object.body.as_ptr())
            );
            assert_eq!(codec.event(EventType::Added, &event.object), event.frame);
            let sent = match index {
                0 => codec.first_frame(event.frame),
                _ => event.frame,
            };
            assert_eq!(sent, frame, "{}", sample.name);
        }
    }
}

#[test]
fn a_bookmark_says_what_the_api_servers_says() {
    for sample in samples(false) {
        let codec = sample.codec.decode_list(&sample.list).unwrap().codec;
        let Ok(Decoded::Bookmark(rv)) = codec.decode_event(&sample.frames[2]) else {
            panic!("{}", sample.name);
        };
        for ends in [true, false] {
            let frame = codec.bookmark(rv, ends);
            assert_eq!(codec.decode_event(&frame), Ok(Decoded::Bookmark(rv)));
            assert_eq!(holds(&frame, "k8s.io/initial-events-end"), ends);
        }
        if codec.encoding().format == Format::Json {
            let without_cells = |frame: &[u8]| {
                let mut event = parse(frame);
                if let Some(cells) = event.pointer_mut("/object/rows/0/cells") {
                    *cells = cells.as_array().unwrap().len().into();
                }
                event
            };
            let ours = without_cells(&codec.bookmark(rv, true));
            assert_eq!(ours, without_cells(&sample.frames[2]), "{}", sample.name);
        }
    }
}

#[test]
fn rows_lose_their_objects_when_none_was_asked_for() {
    let codec = codec(ENCODINGS[7], false);
    assert!(matches!(
        codec.encoding().shape,
        Shape::Table(_, Include::None)
    ));
    let list = codec.decode_list(&reply("table.list")).unwrap();
    let mut ours = parse(&body(&list.codec, list.rv, &list.objects));
    let theirs = parse(&reply("table-none.list"));
    for index in 0..2 {
        ours["rows"][index]["cells"][2] = theirs["rows"][index]["cells"][2].clone();
    }
    assert_eq!(ours["rows"], theirs["rows"]);
    assert_eq!(list.objects[1].key, Key::new("b", "two"));
}

#[test]
fn a_truncated_list_is_an_error_and_never_a_shorter_list() {
    for sample in samples(false) {
        for length in 0..sample.list.len() {
            if let Ok(list) = sample.codec.decode_list(&sample.list[..length]) {
                assert!(length + 4 >= sample.list.len(), "{}", sample.name);
                assert_eq!(list.objects.len(), 2);
            }
        }
    }
}

#[test]
fn a_reply_of_another_kind_does_not_pass_for_an_empty_list() {
    let status = Status::internal("no").to_json();
    for encoding in ENCODINGS {
        let codec = codec(encoding, false);
        for other in [&status[..], b"{}", b"null", &reply("written.protobuf")] {
            assert!(codec.decode_list(other).is_err());
        }
        let outcome = codec.decode_list(&reply("json.list"));
        assert_eq!(outcome.is_ok(), encoding == Encoding::JSON);
    }
}

#[test]
fn strip_removes_managed_fields_and_nothing_else() {
    for (kept, stripped) in samples(false).into_iter().zip(samples(true)) {
        let list = stripped.codec.decode_list(&stripped.list).unwrap();
        let sent = body(&list.codec, list.rv, &list.objects);
        assert!(holds(&kept.list, "FieldsV1") && !holds(&sent, "FieldsV1"));
        let watched = stripped.watched();
        assert!(
            watched
                .iter()
                .all(|object| !holds(&object.body, "FieldsV1"))
        );
        assert_eq!(kept.codec.decode_list(&sent).unwrap().objects, list.objects);
        if kept.name == "protobuf" {
            assert!(holds(&sent, "example.com/hold") && holds(&sent, "\"}]\\ \u{e9}\n"));
        }
    }
}

#[test]
fn a_list_on_many_lines_gives_the_same_objects() {
    let codec = codec(Encoding::JSON, false);
    let objects = |name| codec.decode_list(&reply(name)).unwrap().objects;
    assert_eq!(objects("pretty.list"), objects("json.list"));
}

#[test]
fn kinds_without_integer_versions_are_listed_without_any() {
    let list = json!({
        "kind": "PodMetricsList",
        "metadata": {"resourceVersion": "abc"},
        "items": [{"metadata": {"name": "x", "namespace": "a"}}],
    });
    let codec = codec(Encoding::JSON, false);
    let list = codec.decode_list(list.to_string().as_bytes()).unwrap();
    assert_eq!((list.rv, list.objects[0].rv), (None, Rv(0)));
    let sent = parse(&body(&list.codec, None, &[]));
    assert_eq!(
        (&sent["kind"], &sent["metadata"]),
        (&json!("PodMetricsList"), &json!({}))
    );
}

#[test]
fn a_long_list_comes_in_bounded_chunks_of_a_known_total() {
    for sample in samples(false) {
        let list = sample.codec.decode_list(&sample.list).unwrap();
        let objects = vec![list.objects[0].clone(); 1500];
        let meta = ListMeta {
            rv: Some(Rv(7)),
            continue_token: Some(ContinueToken {
                rv: None,
                after: Key::new("b", "one"),
                members: 1,
                resume: None,
            }),
            remaining: Some(3),
        };
        let chunks = list.codec.list(meta, &objects);
        let length = chunks.byte_len();
        let chunks: Vec<_> = chunks.collect();
        assert!(chunks.len() > 1 && chunks.iter().all(|chunk| chunk.len() < 257 * 1024));
        let whole = chunks.concat();
        let read = sample.codec.decode_list(&whole).unwrap();
        assert_eq!(
            (whole.len(), read.rv, read.remaining),
            (length, Some(Rv(7)), Some(3))
        );
        assert!(read.objects == objects, "{}", sample.name);
    }
}

#[test]
fn an_object_over_the_limit_is_refused_in_lists_events_and_unfinished_frames() {
    let too_large = DecodeError::TooLarge { limit: 100 };
    for sample in samples(false) {
        let encoding = sample.codec.encoding();
        let codec = Codec::new(&config_maps(), encoding, false, 100);
        assert_eq!(codec.decode_list(&sample.list).err(), Some(too_large));
        assert_eq!(codec.decode_event(&sample.frames[0]), Err(too_large));
        let mut frames = codec.frames();
        frames.push(vec![b'{'; 100_000].into());
        assert_eq!(frames.next(), Err(too_large));
    }
}

#[test]
fn an_error_event_keeps_its_whole_status_in_every_encoding() {
    let decode = |encoding, name| match codec(encoding, false).decode_event(&reply(name)) {
        Ok(Decoded::Error(status)) => status,
        other => panic!("{other:?}"),
    };
    let expired = decode(Encoding::JSON, "json.error");
    assert_eq!((expired.code, expired.reason.as_str()), (410, "Expired"));
    assert_eq!(
        codec(Encoding::JSON, false).error(&expired),
        reply("json.error")
    );

    let mut early = decode(ENCODINGS[1], "protobuf.error");
    assert_eq!(
        (early.code, early.retry_after),
        (504, Some(Duration::from_secs(1)))
    );
    let causes = &early.details.as_ref().unwrap().causes;
    assert_eq!(causes[0].reason, "ResourceVersionTooLarge");
    early.continue_token = Some("more".into());
    for encoding in ENCODINGS {
        let codec = codec(encoding, false);
        let frame = codec.first_frame(codec.error(&early));
        assert_eq!(
            codec.decode_event(&frame),
            Ok(Decoded::Error(early.clone()))
        );
    }
}

#[test]
fn a_reply_without_a_status_gets_one_that_does_not_quote_it() {
    let headers = HeaderMap::from_iter([(header::RETRY_AFTER, 7.into())]);
    let status = Status::from_reply(503_u16, &headers, b"<html>secret</html>");
    assert_eq!(status.reason, "ServiceUnavailable");
    let response = status.into_response();
    assert_eq!(response.status(), 503);
    assert_eq!(response.headers()[header::RETRY_AFTER], "7");
    assert!(!holds(response.body(), "secret"));
}

#[test]
fn a_writes_reply_reads_alike_in_json_and_protobuf() {
    let from_json = written("application/json; charset=utf-8", &reply("written.json")).unwrap();
    assert_eq!(
        (&from_json.key, from_json.rv),
        (&Key::new("b", "one"), Rv(281))
    );
    assert_eq!(from_json.labels, [("app".into(), "x".into())].into());
    assert!(from_json.terminating && from_json.has_finalizers);
    let protobuf = "application/vnd.kubernetes.protobuf";
    assert_eq!(
        written(protobuf, &reply("written.protobuf")),
        Some(from_json)
    );
    assert_eq!(written(protobuf, &reply("protobuf.list")), None);
    assert_eq!(written("application/json", &reply("json.list")), None);
}
