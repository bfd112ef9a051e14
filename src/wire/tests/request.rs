//! Paths, options, selectors and negotiation. The differential tests hold them to a real server.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    object::{Key, Rv},
    wire::{
        FieldSelector, Format, Include, LabelSelector, ListOptions, Match, MetaVersion, Path,
        Shape, Version, negotiate,
    },
};

#[test]
fn paths_are_read_as_the_authorizer_reads_them() {
    let read = |raw: &str| {
        let path = Path::parse(raw)?;
        let parts = [
            path.namespace,
            Some(path.resource),
            path.name,
            path.subresource,
        ];
        let parts = parts.map(|part| part.unwrap_or("-".into())).join(" ");
        Some(format!(
            "{}/{} {parts} {}",
            path.group, path.version, path.legacy_watch
        ))
    };
    for (raw, expected) in [
        ("/api/v1/pods/", "/v1 - pods - - false"),
        ("/api/v1/watch/%70ods", "/v1 - pods - - true"),
        ("/api/v1/namespaces%2Fa%2Fpods", "/v1 a pods - - false"),
        ("/api/v1/namespaces", "/v1 - namespaces - - false"),
        ("/api/v1/namespaces/a", "/v1 a namespaces a - false"),
        (
            "/api/v1/namespaces/a/finalize",
            "/v1 a namespaces a finalize false",
        ),
        ("/api/v1/proxy/pods", "/v1 - pods - proxy false"),
        (
            "/apis/apps/v1/namespaces/a/deployments/d/scale",
            "apps/v1 a deployments d scale false",
        ),
    ] {
        assert_eq!(read(raw).as_deref(), Some(expected), "{raw}");
    }
    for raw in [
        "",
        "/version",
        "/api/v1",
        "/apis/apps/v1/",
        "/api/v1/watch",
        "/apis//v1/pods",
    ] {
        assert_eq!(read(raw), None, "{raw}");
    }
}

fn options(query: &str) -> ListOptions {
    ListOptions::parse(query, false).unwrap()
}

#[test]
fn only_zero_and_false_turn_a_flag_off() {
    for on in [
        "watch",
        "watch=",
        "watch=no",
        "watch=1&watch=0",
        "watch=%zz&watch=1",
    ] {
        assert!(options(on).watch, "{on}");
    }
    for off in ["", "watch=0", "watch=FALSE", "watch=1;x", "Watch=1"] {
        assert!(!options(off).watch, "{off}");
    }
}

#[test]
fn a_limit_with_a_revision_means_exactly_that_revision() {
    let paged = options("limit=5&resourceVersion=7");
    assert_eq!(paged.resource_version, Version::At(Rv(7)));
    assert_eq!(paged.version_match, Some(Match::Exact));
    for query in ["limit=-1&resourceVersion=7", "limit=5&resourceVersion=0"] {
        assert_eq!(options(query).version_match, None, "{query}");
    }
}

#[test]
fn a_watch_heeds_timeout_seconds_and_a_list_heeds_timeout() {
    for (query, millis) in [
        ("watch=1&timeoutSeconds=3&timeout=x", Some(3000)),
        ("watch=1&timeoutSeconds=0", None),
        ("watch=1&timeoutSeconds=-1", Some(0)),
        (
            "watch=1&timeoutSeconds=9223372036854775807",
            Some(365 * 86_400_000),
        ),
        ("timeoutSeconds=3", None),
        ("timeout=1m0.5s", Some(60_500)),
        ("timeout=-1s", None),
    ] {
        assert_eq!(
            options(query).timeout,
            millis.map(Duration::from_millis),
            "{query}"
        );
    }
}

#[test]
fn only_a_streaming_list_that_allows_bookmarks_ends_with_one() {
    let streaming = "resourceVersionMatch=NotOlderThan&resourceVersion=5&sendInitialEvents";
    for (query, expected) in [
        ("allowWatchBookmarks=1".into(), (true, false)),
        ("resourceVersion=5".into(), (false, false)),
        (format!("{streaming}=1"), (true, false)),
        (format!("{streaming}=1&allowWatchBookmarks=1"), (true, true)),
        (
            format!("{streaming}=0&allowWatchBookmarks=1"),
            (false, false),
        ),
    ] {
        let options = options(&format!("watch=1&{query}"));
        let wanted = (options.wants_initial_events(), options.wants_end_bookmark());
        assert_eq!(wanted, expected, "{query}");
    }
}

#[test]
fn label_selectors_know_every_operator() {
    let labels = [("app", "web"), ("tier", "3"), ("x.io/blank", "")];
    let labels = BTreeMap::from(labels.map(|(key, value)| (key.into(), value.into())));
    let matches = |text| LabelSelector::parse(text).unwrap().matches(&labels);
    for text in [
        "",
        "app",
        "!no",
        "app == web,no!=x",
        "app in (a, web)",
        "tier>2",
        "x.io/blank=",
    ] {
        assert!(matches(text), "{text}");
    }
    for text in [
        "no",
        "!app",
        "app,no=",
        "app notin (web)",
        "tier<3",
        "app>1",
        "app in ()",
    ] {
        assert!(!matches(text), "{text}");
    }
}

#[test]
fn a_field_selector_admits_what_a_key_cannot_decide() {
    let judge = |text| {
        FieldSelector::parse(text)
            .unwrap()
            .matches_key(&Key::new("a", "x,y"))
    };
    assert_eq!(
        judge(r"metadata.name==x\,y,,metadata.namespace!=b"),
        Some(true)
    );
    assert_eq!(
        judge("status.phase=Running,metadata.namespace=b"),
        Some(false)
    );
    assert_eq!(judge("status.phase=Running,metadata.namespace=a"), None);
}

#[test]
fn offers_come_in_the_api_servers_order() {
    let offers = |accept: &str, query| {
        let offers = negotiate(accept, query, false).map_err(|status| status.code)?;
        let forms = offers
            .iter()
            .map(|offer| (offer.encoding.format, offer.encoding.shape));
        Ok::<Vec<_>, u16>(forms.collect())
    };
    let (json, protobuf) = (
        (Format::Json, Shape::Object),
        (Format::Protobuf, Shape::Object),
    );
    let proto = "application/vnd.kubernetes.protobuf";
    assert_eq!(offers("", ""), Ok(vec![json, protobuf]));
    assert_eq!(
        offers(&format!("*/*, {proto}"), ""),
        Ok(vec![protobuf, json])
    );
    assert_eq!(
        offers(&format!("{proto};q=0.5,application/json"), ""),
        Ok(vec![json, protobuf])
    );

    let as_table = ";as=Table;g=meta.k8s.io;v=v1beta1";
    let kubectl = format!("{proto}{as_table},application/json{as_table},application/json");
    let table = (
        Format::Json,
        Shape::Table(MetaVersion::V1Beta1, Include::None),
    );
    assert_eq!(
        offers(&kubectl, "includeObject=None"),
        Ok(vec![table, json])
    );
    assert_eq!(offers(&kubectl, "includeObject=All"), Err(400));
    assert_eq!(offers("application/cbor,text/html", ""), Err(406));
}
