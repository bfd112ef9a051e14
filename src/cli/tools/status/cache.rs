//! The tables of `nsmux status` that describe the cache.

use std::time::Duration;

use bytesize::ByteSize;

use crate::{cache::Report, cli::tools::output::table};

pub fn tables(report: &Report) -> String {
    [sets, feeds, limits, troubles]
        .map(|table| table(report))
        .join("\n")
}

fn sets(report: &Report) -> String {
    let rows = report.sets.iter().map(|set| {
        let default = if set.default { "yes" } else { "" };
        vec![set.name.clone(), default.into(), set.namespaces.clone()]
    });
    table(&["set", "default", "namespaces"], rows)
}

fn feeds(report: &Report) -> String {
    if report.feeds.is_empty() {
        return "No feeds: nothing is being watched.\n".into();
    }
    let rows = report.feeds.iter().map(|feed| {
        let selectors = [&feed.label_selector, &feed.field_selector].map(String::as_str);
        vec![
            feed.set.clone(),
            feed.resource.clone(),
            feed.encoding.clone(),
            feed.namespaces.to_string(),
            format!(
                "{}{}",
                feed.objects,
                if feed.keys_only { " (keys only)" } else { "" }
            ),
            ByteSize(feed.bytes as u64).to_string(),
            feed.watchers.to_string(),
            selectors.join(" ").trim().to_owned(),
        ]
    });
    let heading = [
        "set",
        "resource",
        "encoding",
        "namespaces",
        "objects",
        "bytes",
        "watchers",
        "selectors",
    ];
    table(&heading, rows)
}

fn limits(report: &Report) -> String {
    let rows = report.limits.iter().map(|limit| {
        let show = |amount: usize| match limit.name.ends_with("-bytes") {
            true => ByteSize(amount as u64).to_string(),
            false => amount.to_string(),
        };
        vec![
            format!("--{}", limit.name),
            show(limit.used),
            show(limit.limit),
        ]
    });
    table(&["limit", "used", "of"], rows)
}

fn troubles(report: &Report) -> String {
    if report.troubles.is_empty() {
        return "No namespace is lagging or refused.\n".into();
    }
    let rows = report.troubles.iter().map(|trouble| {
        vec![
            trouble.set.clone(),
            trouble.resource.clone(),
            trouble.namespace.clone(),
            trouble.state.to_string(),
            humantime::format_duration(Duration::from_secs(trouble.seconds)).to_string(),
            trouble.reason.clone(),
            trouble.remedy.clone(),
        ]
    });
    table(
        &[
            "set",
            "resource",
            "namespace",
            "state",
            "for",
            "reason",
            "remedy",
        ],
        rows,
    )
}
