//! The alert rules under promtool, and the dashboard's queries in a Prometheus that scrapes nsmux.

use std::fs;

use serde_json::{Value, json};

use crate::{
    commands::read,
    programs::{installed, isolated},
    stage::Stage,
    support::*,
};

#[tokio::test]
async fn promtool_accepts_the_rules_and_sees_each_alert_fire() {
    let rule: Value = serde_saphyr::from_str(&read("deploy/prometheus/alerts.yaml")).unwrap();
    let cases = read("tests/clients/alerts.yaml");
    for alert in rule["spec"]["groups"][0]["rules"].as_array().unwrap() {
        let firing = format!("alertname={}", alert["alert"]);
        assert!(cases.contains(&firing), "no case has {firing}");
    }
    let folder = scratch();
    fs::write(folder.join("rules.yaml"), rule["spec"].to_string()).unwrap();
    fs::write(folder.join("cases.yaml"), cases).unwrap();
    for args in ["check rules rules.yaml", "test rules cases.yaml"] {
        let mut promtool = isolated(installed("promtool/promtool"));
        run(promtool.args(args.split(' ')).current_dir(&folder))
            .await
            .ok();
    }
}

struct Prometheus {
    client: Client,
    _process: Process,
    _port: Port,
}

impl Prometheus {
    fn scraping(nsmux: &Nsmux) -> Self {
        let (folder, port) = (scratch(), Port::reserve());
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{"job_name": "sidecars", "static_configs": [{"targets": [nsmux.admin_address()]}]}],
        });
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = isolated(installed("conda/bin/prometheus"));
        command.arg(format!("--web.listen-address={}", port.address()));
        Self {
            client: Client::new(format!("http://{}", port.address()), None),
            _process: Process::spawn(command.current_dir(folder)),
            _port: port,
        }
    }

    /// Waits for a result, and gives its labels. The variables are filled in as Grafana would.
    async fn labels(&self, query: &str) -> Value {
        let query = (query.replace("$job", "sidecars"))
            .replace("$instance", r"127\\.0\\.0\\.1:.+")
            .replace("$__rate_interval", "1m");
        eventually(&format!("a result of {query}"), async || {
            let request = self.client.request(Method::GET, "/api/v1/query");
            let reply = request.query(&[("query", &query)]).send().await.ok()?;
            let reply: Value = reply.json().await.ok()?;
            assert_eq!(reply["status"], "success", "{query}: {reply}");
            reply.pointer("/data/result/0/metric").cloned()
        })
        .await
    }
}

#[tokio::test]
async fn every_query_of_the_dashboard_finds_series_with_the_labels_of_its_legend() {
    let stage = Stage::new(&[CONFIGMAPS]).await;
    let nsmux = stage.nsmux(&["--max-watchers=1"]).await;
    let prometheus = Prometheus::scraping(&nsmux);
    // A counter with labels has no series until it counts.
    let client = nsmux.client();
    assert_eq!(client.get(&SECRETS.all()).await.status, 403);
    let watch = format!("{}?watch=1", CONFIGMAPS.all());
    let expired = client.get(&format!("{watch}&resourceVersion=1")).await;
    assert!(expired.text().contains("Expired"), "{expired:?}");
    let _open = eventually("the watch to be admitted", async || {
        client.try_watch(&watch).await.ok()
    })
    .await;
    assert_eq!(client.get(&watch).await.status, 429);

    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/dashboard.json")).unwrap();
    for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
        let query = variable["query"].as_str().unwrap();
        let arguments = query.strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert!(
            prometheus.labels(series).await[label].is_string(),
            "{query}"
        );
    }
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let labels = prometheus.labels(target["expr"].as_str().unwrap()).await;
            let legend = target["legendFormat"].as_str().unwrap();
            if let Some(label) = legend.strip_prefix("{{") {
                let label = label.trim_end_matches('}');
                assert!(labels[label].is_string(), "{target}: {labels}");
            }
        }
    }
}
