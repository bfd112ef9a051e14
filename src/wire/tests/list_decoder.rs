//! A list that is decoded as it arrives, against the same list decoded whole.

use super::{
    codec::samples,
    laws::{codec, decode_in_pieces},
    reply,
};
use crate::wire::{DecodeError, Encoding, List, ListDecoder, ListMeta};

fn encoded(list: &List) -> Vec<u8> {
    let meta = ListMeta {
        rv: list.rv,
        ..ListMeta::default()
    };
    list.codec.list(meta, &list.objects).flatten().collect()
}

#[test]
fn where_the_chunks_end_makes_no_difference() {
    let pretty = (codec(Encoding::JSON, false), reply("pretty.list"));
    let samples = [false, true].into_iter().flat_map(samples);
    for (codec, body) in samples.map(|it| (it.codec, it.list)).chain([pretty]) {
        let whole = codec.decode_list(&body).unwrap();
        for size in (1..40).chain([body.len()]) {
            let list = decode_in_pieces(&codec, &body, size).unwrap();
            assert_eq!(list.objects, whole.objects);
            assert_eq!(encoded(&list), encoded(&whole));
        }
    }
}

#[test]
fn items_come_out_before_the_list_ends_and_a_cut_never_shortens_it() {
    for sample in samples(false) {
        let all = sample.codec.decode_list(&sample.list).unwrap().objects;
        for end in 0..sample.list.len() {
            if let Ok(list) = decode_in_pieces(&sample.codec, &sample.list[..end], 16) {
                assert_eq!(list.objects, all, "{} up to {end}", sample.name);
            }
        }
        let mut decoder = ListDecoder::new(sample.codec);
        assert_eq!(decoder.push(&sample.list), Ok(all), "{}", sample.name);
    }
}

#[test]
fn only_the_list_s_own_items_are_taken_out() {
    let codec = codec(Encoding::JSON, false);
    let item = |name| format!(r#"{{"metadata":{{"name":"{name}"}}}}"#);
    let (other, own) = (item("other"), item("own"));
    let body = format!(
        r#"{{"kind":"L","x\"items":[{other}],"nested":{{"items":[{other}]}},"items" : [ {own} ]}}"#
    );
    let list = decode_in_pieces(&codec, body.as_bytes(), 3).unwrap();
    assert_eq!(
        Vec::from_iter(list.objects.iter().map(|it| it.key.name())),
        ["own"]
    );

    for items in [
        format!("{own},"),
        format!(",{own}"),
        format!("{own}{own}"),
        "1".into(),
    ] {
        let body = format!(r#"{{"kind":"L","items":[{items}]}}"#);
        assert!(
            decode_in_pieces(&codec, body.as_bytes(), 3).is_err(),
            "{body}"
        );
    }
}

#[test]
fn an_item_that_never_ends_is_refused_at_the_limit() {
    let mut decoder = ListDecoder::new(codec(Encoding::JSON, false));
    decoder.push(br#"{"items":[{"data":""#).unwrap();
    let refusal = (0..1000).find_map(|_| decoder.push(&[b'x'; 1 << 16]).err());
    assert!(matches!(refusal, Some(DecodeError::TooLarge { .. })));
}
