//! The behaviours that Kubernetes conformance asks of chunked lists, with the objects in several namespaces.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::stage::Stage;
use crate::support::*;

const PER_NAMESPACE: usize = 51;

/// Fills all three namespaces, and gives the keys within the set in list order.
async fn fill(stage: &Stage) -> Vec<String> {
    let names = || (0..PER_NAMESPACE).map(|index| format!("chunk-{index:03}"));
    for namespace in stage.everywhere() {
        let create = async |name: String| {
            stage
                .cluster
                .admin()
                .create(CONFIGMAPS, namespace, named(&name))
                .await;
        };
        stream::iter(names()).for_each_concurrent(8, create).await;
    }
    let keys_in = |namespace| names().map(move |name| format!("{namespace}/{name}"));
    stage.set().into_iter().flat_map(keys_in).collect()
}

async fn page(nsmux: &Nsmux, limit: usize, token: &str) -> Reply {
    let path = format!("{}?limit={limit}&continue={token}", CONFIGMAPS.all());
    nsmux.client().get(&path).await
}

fn continue_token(reply: &Value) -> Option<String> {
    let token = reply["metadata"]["continue"].as_str()?;
    (!token.is_empty()).then(|| token.to_owned())
}

/// Checks that the pages hold just `expected`, at one version.
async fn read_to_the_end(nsmux: &Nsmux, limit: usize, expected: &[String]) {
    let mut token = String::new();
    let mut version = None;
    let mut remaining = expected.len();
    for chunk in expected.chunks(limit) {
        let list = page(nsmux, limit, &token).await.ok();
        assert_eq!(keys(&list), chunk);
        assert_eq!(rv(&list), *version.get_or_insert(rv(&list)));

        remaining -= chunk.len();
        let count = list["metadata"]["remainingItemCount"].as_u64();
        assert_eq!(count, (remaining > 0).then_some(remaining as u64));
        assert_eq!(continue_token(&list).is_some(), remaining > 0);
        token = continue_token(&list).unwrap_or_default();
    }
}

#[tokio::test]
async fn chunks_hold_every_object_once_in_order_at_one_version() {
    let stage = Stage::new(&[CONFIGMAPS]).await;
    let expected = fill(&stage).await;
    let nsmux = stage.nsmux(&[]).await;

    // Pages that end with a namespace, pages that span two, and one page that is just enough, or more.
    for limit in [PER_NAMESPACE / 3, 10, expected.len(), expected.len() + 1] {
        read_to_the_end(&nsmux, limit, &expected).await;
    }
}

#[tokio::test]
async fn a_list_whose_version_was_compacted_goes_on_from_its_last_key_at_a_newer_one() {
    const LIMIT: usize = 10;
    // The watch cache would go on serving the old version for a while.
    let options = Options {
        api_server_args: vec!["--watch-cache=false".into()],
        heartbeat: true,
        ..Options::default()
    };
    let stage = Stage::on(Cluster::start(options).await, &[CONFIGMAPS]).await;
    let expected = fill(&stage).await;
    let mut nsmux = stage.nsmux(&[]).await;
    let first = page(&nsmux, LIMIT, "").await.ok();
    assert_eq!(keys(&first), expected[..LIMIT]);

    // A token outlives the process that gave it out.
    nsmux.restart().await;
    stage.cluster.nudge().await;
    stage.cluster.compact().await;

    let expired = page(&nsmux, LIMIT, &continue_token(&first).unwrap()).await;
    assert_eq!(
        (expired.status, expired.reason().as_ref()),
        (410, "Expired")
    );
    let token = continue_token(&expired.json()).expect("the 410 offers a token");
    // Upstream has no token for that place, so the rest comes whole, as the API allows.
    let rest = page(&nsmux, LIMIT, &token).await.ok();
    assert_eq!(keys(&rest), expected[LIMIT..]);
    assert_eq!(continue_token(&rest), None);
    assert!(rv(&rest) > rv(&first));
}
