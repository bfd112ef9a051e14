//! The options of a list or watch, with the API server's rules and refusals.

use std::{num::NonZeroUsize, time::Duration};

use super::{
    Cause, ContinueToken, Details, FieldSelector, LabelSelector, Status,
    query::{Query, parse_duration, parse_rv},
};
use crate::object::Rv;

/// Short enough that adding it to an instant cannot overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The parameters that nsmux acts on, and those that cannot change which objects a reply has.
const KNOWN_PARAMETERS: [&str; 15] = [
    "allowWatchBookmarks",
    "continue",
    "fieldSelector",
    "includeObject",
    "labelSelector",
    "limit",
    "pretty",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeout",
    "timeoutSeconds",
    "watch",
    "apiVersion",
    "kind",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListOptions {
    pub watch: bool,
    /// Well formed, so it may be joined to another with a comma unless it is empty.
    pub label_selector: String,
    /// Well formed. Only upstream knows whether the kind has these fields.
    pub field_selector: String,
    /// Any of them could narrow the reply, as `shardSelector` does, so they go upstream as they are.
    pub other_parameters: Vec<(String, String)>,
    pub resource_version: Version,
    /// Also `Exact` for a list with a limit and a revision, which by an old rule means that.
    pub version_match: Option<Match>,
    pub limit: Option<NonZeroUsize>,
    /// Never set for a watch.
    pub continue_token: Option<ContinueToken>,
    /// From `timeoutSeconds` for a watch, and from `timeout` for a list. At most a year.
    pub timeout: Option<Duration>,
    pub allow_bookmarks: bool,
    pub send_initial_events: Option<bool>,
}

/// The `resourceVersion` parameter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    Unset,
    /// `0`
    Any,
    At(Rv),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Exact,
    NotOlderThan,
}

impl Version {
    /// The oldest revision that it admits.
    pub fn or_zero(self) -> Rv {
        match self {
            Self::At(rv) => rv,
            Self::Unset | Self::Any => Rv(0),
        }
    }
}

impl ListOptions {
    /// Of several mistakes, reports the one that the API server would meet first.
    pub fn parse(query: &str, legacy_watch: bool) -> Result<Self, Status> {
        let query = Query(query);
        let watch = Self::is_watch(query.0, legacy_watch);
        let seconds = query.integer("timeoutSeconds")?;
        let timeout = if watch {
            // A negative timeout has passed already.
            let span = |seconds: i64| Duration::from_secs(seconds.try_into().unwrap_or(0));
            seconds.filter(|seconds| *seconds != 0).map(span)
        } else {
            list_timeout(&query.text("timeout"))?
        };
        let limit = query.integer("limit")?;
        let limit = limit.and_then(|limit| NonZeroUsize::new(limit.try_into().ok()?));
        let (labels, fields) = (query.text("labelSelector"), query.text("fieldSelector"));
        LabelSelector::parse(&labels)
            .map_err(|error| Status::bad_request(format!("invalid labelSelector: {error}")))?;
        FieldSelector::parse(&fields)
            .map_err(|error| Status::bad_request(format!("invalid fieldSelector: {error}")))?;
        check_combination(query)?;

        let version = query.text("resourceVersion");
        let continue_token = match &*query.text("continue") {
            token if watch || token.is_empty() => None,
            token => Some(ContinueToken::decode(token)?),
        };
        if continue_token.is_some() && !matches!(&*version, "" | "0") {
            return Err(Status::bad_request(
                "specifying resource version is not allowed when using continue",
            ));
        }
        let resource_version = parse_version(&version, watch)?;
        let is_revision = matches!(resource_version, Version::At(_));
        let version_match = match &*query.text("resourceVersionMatch") {
            "NotOlderThan" => Some(Match::NotOlderThan),
            "Exact" if is_revision => Some(Match::Exact),
            _ => (is_revision && limit.is_some() && !watch).then_some(Match::Exact),
        };
        let others = query
            .pairs()
            .filter(|(name, _)| !KNOWN_PARAMETERS.contains(&&**name));
        Ok(Self {
            watch,
            other_parameters: others
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            label_selector: labels.trim().into(),
            field_selector: fields.into(),
            resource_version,
            version_match,
            limit,
            continue_token,
            timeout: timeout.map(|timeout| timeout.min(LONGEST_TIMEOUT)),
            allow_bookmarks: query.flag("allowWatchBookmarks") == Some(true),
            send_initial_events: query.flag("sendInitialEvents"),
        })
    }

    /// The verb alone, for requests whose other options are upstream's to judge.
    pub fn is_watch(query: &str, legacy_watch: bool) -> bool {
        legacy_watch || Query(query).flag("watch") == Some(true)
    }

    /// Whether a watch opens with an ADDED event for each object that exists.
    pub fn wants_initial_events(&self) -> bool {
        let resumes = matches!(self.resource_version, Version::At(_));
        self.send_initial_events.unwrap_or(!resumes)
    }

    /// Whether a bookmark must mark the end of those events.
    pub fn wants_end_bookmark(&self) -> bool {
        self.send_initial_events == Some(true) && self.allow_bookmarks
    }
}

fn list_timeout(text: &str) -> Result<Option<Duration>, Status> {
    match parse_duration(text) {
        Some(timeout) => Ok(Some(timeout).filter(|timeout| !timeout.is_zero())),
        None if text.is_empty() => Ok(None),
        None => Err(Status::bad_request(format!(
            "timeout must be a time such as 30s, not {text:?}"
        ))),
    }
}

fn parse_version(text: &str, watch: bool) -> Result<Version, Status> {
    let problem = || format!("invalid resource version: {text:?} is not an unsigned integer");
    match parse_rv(text) {
        Some(Rv(0)) => Ok(Version::Any),
        Some(rv) => Ok(Version::At(rv)),
        None if text.is_empty() => Ok(Version::Unset),
        // For a watch the API server lets a storage error through, with no reason.
        None if watch => Err(Status::new(500, "", problem())),
        None => Err(Status::bad_request(problem())),
    }
}

/// The rules that tie options to each other. They heed `watch=`, but not the old `/watch/` prefix.
fn check_combination(query: Query) -> Result<(), Status> {
    const MATCH: &str = "resourceVersionMatch";
    let watch = query.flag("watch") == Some(true);
    let (version, matching) = (query.text("resourceVersion"), query.text(MATCH));
    let initial_events = query.flag("sendInitialEvents").is_some();
    let continues = !query.text("continue").is_empty();
    let (has_match, not_older) = (!matching.is_empty(), matching == "NotOlderThan");
    // The API server turns such a watch into a streaming list before it checks it.
    let implies_match = watch && !initial_events && matches!(&*version, "" | "0");

    let mut causes = Vec::new();
    let mut forbid = |broken: bool, field: &str, rule: &str| {
        causes.extend(broken.then(|| Cause {
            reason: "FieldValueForbidden".into(),
            message: format!("Forbidden: {rule}"),
            field: field.into(),
        }));
    };
    forbid(
        watch && initial_events && !not_older,
        MATCH,
        "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
    );
    forbid(
        watch && has_match && !initial_events,
        MATCH,
        "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
    );
    forbid(
        !watch && has_match && version.is_empty(),
        MATCH,
        "resourceVersionMatch is forbidden unless resourceVersion is provided",
    );
    forbid(
        continues && (has_match || implies_match),
        MATCH,
        "resourceVersionMatch is forbidden when continue is provided",
    );
    forbid(
        !watch && matching == "Exact" && version == "0",
        MATCH,
        "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"",
    );
    forbid(
        !watch && initial_events,
        "sendInitialEvents",
        "sendInitialEvents is forbidden for list",
    );
    if has_match && !not_older && (watch || matching != "Exact") {
        let supported = if watch {
            r#""NotOlderThan""#
        } else {
            r#""Exact", "NotOlderThan", """#
        };
        causes.push(Cause {
            reason: "FieldValueNotSupported".into(),
            message: format!("Unsupported value: {matching:?}: supported values: {supported}"),
            field: MATCH.into(),
        });
    }
    if causes.is_empty() {
        return Ok(());
    }
    Err(invalid(causes))
}

fn invalid(causes: Vec<Cause>) -> Status {
    let line = |cause: &Cause| format!("{}: {}", cause.field, cause.message);
    let mut summary = causes.iter().map(line).collect::<Vec<_>>().join(", ");
    if causes.len() > 1 {
        summary = format!("[{summary}]");
    }
    let message = format!("ListOptions.meta.k8s.io \"\" is invalid: {summary}");
    Status::invalid(message).with_details(Details {
        group: "meta.k8s.io".into(),
        kind: "ListOptions".into(),
        causes,
        ..Details::default()
    })
}
