//! One number of watchers, through nsmux and directly. The two paths take turns.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    method::{Arrivals, schedule},
    objects::{Objects, collection},
};
use crate::{
    backoff::Backoff,
    cli::tools::output,
    upstream::{self, Body, Upstream},
    wire::Status,
};

const OPENED_AT_ONCE: usize = 8;
/// For a reply, with its retries, and for the events after the last write.
const PATIENCE: Duration = Duration::from_secs(60);
/// Lets both ends finish setting the watches up.
const SETTLE: Duration = Duration::from_millis(500);
const WRITES_PER_PROGRESS_LINE: usize = 20;
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Pace {
    /// For each path, with the warm-up.
    pub writes: usize,
    pub period: Duration,
}

pub struct Step<'a> {
    /// Of nsmux and of the API server, in the order of the objects' names.
    pub clients: [&'a Upstream; 2],
    pub objects: &'a Objects,
    pub watchers: usize,
    /// No two steps share a number, since an object still shows the last one that it was given.
    pub first_number: usize,
    pub pace: Pace,
}

/// It gives the body back, because a watch must not close while others are measured.
type Listening = AbortOnDropHandle<anyhow::Result<(Arrivals, Body)>>;

impl Step<'_> {
    /// For each path, the milliseconds from each write to its event at each watcher.
    pub async fn run(self) -> anyhow::Result<[Vec<f64>; 2]> {
        self.note("opening the watches");
        let ([nsmux, api_server], [merged, direct]) = (self.clients, self.objects.names());
        let (namespaces, writes) = (self.objects.namespaces(), self.pace.writes);
        let merged = self.watch(nsmux, "/api/v1/configmaps", merged, writes);
        let mut watches = [merged.await.context("through nsmux")?, Vec::new()];
        for (index, namespace) in namespaces.iter().enumerate() {
            let (path, events) = (
                collection(namespace),
                (index..writes).step_by(namespaces.len()),
            );
            let watch = self.watch(api_server, &path, direct, events.len());
            watches[1].extend(watch.await.with_context(|| format!("in {namespace}"))?);
        }

        let sent = self.write().await?;
        let heard = try_join_all(watches.map(try_join_all));
        let heard = timeout(PATIENCE, heard).await;
        let heard = heard.map_err(|_| anyhow!("some events took more than {PATIENCE:?}"))??;
        let mut latencies = [Vec::new(), Vec::new()];
        for ((latencies, heard), sent) in latencies.iter_mut().zip(heard).zip(&sent) {
            for heard in heard {
                latencies.extend(heard?.0.latencies(sent));
            }
        }
        Ok(latencies)
    }

    fn note(&self, progress: &str) {
        output::print_notes([format!("{} watching: {progress}", self.watchers)]);
    }

    /// Lists once, and opens a watch for each watcher.
    async fn watch(
        &self,
        client: &Upstream,
        collection: &str,
        name: &str,
        events: usize,
    ) -> anyhow::Result<Vec<Listening>> {
        let path = format!("{collection}?fieldSelector=metadata.name%3D{name}");
        let list = read(get(client, &path).await.context("cannot list")?).await?;
        let list: Value = serde_json::from_slice(&list)?;
        let from = list.pointer("/metadata/resourceVersion");
        let from = from.and_then(Value::as_str).unwrap_or_default();
        let from: u64 = from.parse().context("a list has no resourceVersion")?;

        let path = format!("{path}&watch=true&resourceVersion={from}");
        let open = async |_| {
            let body = get(client, &path).await.context("cannot watch")?;
            let numbers = self.first_number..self.first_number + self.pace.writes;
            let listening = listen(body, Arrivals::awaiting(numbers), events);
            Ok(AbortOnDropHandle::new(tokio::spawn(listening)))
        };
        let opening = stream::iter(0..self.watchers).map(open);
        opening.buffer_unordered(OPENED_AT_ONCE).try_collect().await
    }

    /// At a fixed rate, whatever the replies do. Gives each path's times of sending.
    async fn write(&self) -> anyhow::Result<[Vec<Instant>; 2]> {
        let Pace { writes, period } = self.pace;
        let start = tokio::time::Instant::now() + SETTLE;
        let turns = schedule(self.clients.len(), writes).into_iter();
        let order = turns.flat_map(|turn| turn.writes.map(move |index| (turn.contender, index)));
        let write = async |(slot, (path, index)): (usize, (usize, usize))| {
            sleep_until(start + period.mul_f64(slot as f64)).await;
            let (sent, namespace) = (Instant::now(), index % self.objects.namespaces().len());
            let number = self.first_number + index;
            self.objects.write(namespace, path, number).await?;
            if (slot + 1) % WRITES_PER_PROGRESS_LINE == 0 {
                // In the lull between two writes.
                sleep(period / 2).await;
                self.note(&format!("{} of {} writes", slot + 1, 2 * writes));
            }
            anyhow::Ok((path, sent))
        };
        let written: Vec<_> = stream::iter(order.enumerate())
            .map(write)
            .buffered(2 * writes)
            .try_collect()
            .await?;
        Ok([0, 1].map(|wanted| {
            let own = written.iter().filter(|(path, _)| *path == wanted);
            own.map(|(_, sent)| *sent).collect()
        }))
    }
}

/// Waits as long as it is told to after a 429.
async fn get(client: &Upstream, path: &str) -> anyhow::Result<Body> {
    let tries = async {
        let mut backoff = Backoff::default();
        loop {
            let (head, body) = client.get(path, "application/json").await?.into_parts();
            if head.status == StatusCode::OK {
                return Ok(body);
            }
            let status = Status::from_reply(head.status, &head.headers, &read(body).await?);
            if head.status != StatusCode::TOO_MANY_REQUESTS {
                bail!(status.message);
            }
            sleep(backoff.next(status.retry_after)).await;
        }
    };
    let late = |_| anyhow!("the server was busy or silent for {PATIENCE:?}");
    timeout(PATIENCE, tries).await.map_err(late)?
}

async fn read(body: Body) -> anyhow::Result<bytes::Bytes> {
    let bytes = upstream::read(body, MAX_REPLY_BYTES).await;
    bytes.map_err(anyhow::Error::from_boxed)
}

/// Other events do no harm: a controller may well annotate new objects.
async fn listen(
    mut body: Body,
    mut arrivals: Arrivals,
    events: usize,
) -> anyhow::Result<(Arrivals, Body)> {
    while arrivals.count() < events {
        match body.frame().await {
            Some(Ok(frame)) => arrivals.take(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => bail!("a watch broke off: {error}"),
            None => match arrivals.stray {
                Some(event) => bail!("a watch ended early, after {event}"),
                None => bail!("a watch ended early"),
            },
        }
    }
    Ok((arrivals, body))
}
