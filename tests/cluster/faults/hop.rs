//! The hop's faults are real: without that, the other tests would prove nothing.

use std::time::Duration;

use tokio::net::TcpStream;

use crate::support::hop::{Cut, Fault, Hangup, Hop, Requests};
use crate::support::*;

const A_WHILE: Duration = Duration::from_millis(300);

async fn each_protocol(test: impl AsyncFn(&Cluster, &Hop, &Client, &str)) {
    let cluster = Cluster::shared().await;
    for http2 in [true, false] {
        let hop = Hop::start(&cluster).await;
        let [a] = cluster.namespaces(["a"]).await;
        let url = format!("https://{}", hop.address());
        let client = Client::new(url, Some(&cluster.pki().ca_pem));
        let client = client.with_token(cluster.admin_token());
        let client = if http2 { client.http2() } else { client };
        test(&cluster, &hop, &client, &a).await;
    }
}

async fn watch(client: &Client, namespace: &str) -> Watch {
    let path = CONFIGMAPS.within(namespace);
    let from = rv(&client.list(&path).await);
    let path = format!("{path}?watch=1&resourceVersion={from}");
    client.watch(&path).await
}

#[tokio::test]
async fn a_stall_keeps_events_back_until_it_ends() {
    each_protocol(async |cluster, hop, client, a| {
        let watches = Requests::watches(CONFIGMAPS).within(a);
        let mut watch = watch(client, a).await;
        let stall = hop.on(watches.clone(), Fault::Stall);
        cluster.admin().create(CONFIGMAPS, a, named("x")).await;
        assert_eq!(watch.next_within(A_WHILE).await.err(), Some(Stop::Silent));
        drop(stall);
        assert_eq!(watch.next().await.summary(), format!("ADDED {a}/x"));
        assert_eq!((hop.count(&watches), hop.open(&watches)), (1, 1));
        drop(watch);
        hop.until_open(&watches, 0).await;
    })
    .await;
}

#[tokio::test]
async fn cuts_end_a_watch_as_they_say() {
    each_protocol(async |cluster, hop, client, a| {
        let watches = Requests::watches(CONFIGMAPS);
        for cut in [Cut::Reset, Cut::InsideFrame, Cut::EndInsideFrame] {
            let mut watch = watch(client, a).await;
            assert_eq!(hop.cut(&watches, cut), 1);
            let object = named(&unique("x"));
            cluster.admin().create(CONFIGMAPS, a, object).await;
            let stop = watch.next_within(PATIENCE).await;
            assert!(matches!(stop, Err(Stop::Broken(_))), "{cut:?}: {stop:?}");
        }
        for (cut, expected) in [(Cut::End, vec![]), (Cut::Error(410), vec!["ERROR 410"])] {
            let mut watch = watch(client, a).await;
            hop.cut(&watches, cut);
            let rest: Vec<_> = watch.rest().await.iter().map(Event::summary).collect();
            assert_eq!(rest, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn hangups_hit_the_connection() {
    each_protocol(async |cluster, hop, client, a| {
        for how in [Hangup::Reset, Hangup::HalfClose, Hangup::Silence] {
            let mut watch = watch(client, a).await;
            hop.hang_up(how);
            hop.until_open(&Requests::all(), 0).await;
            let object = named(&unique("x"));
            cluster.admin().create(CONFIGMAPS, a, object).await;
            if how == Hangup::Silence {
                assert_eq!(watch.next_within(A_WHILE).await.err(), Some(Stop::Silent));
            } else {
                let stop = watch.next_within(PATIENCE).await;
                assert!(matches!(stop, Err(Stop::Broken(_))), "{how:?}: {stop:?}");
            }
        }
        hop.go_down().await;
        let refused = async || TcpStream::connect(hop.address()).await.is_err();
        until("a refused connection", refused).await;
        hop.come_up().await;
        assert!(TcpStream::connect(hop.address()).await.is_ok());
    })
    .await;
}
