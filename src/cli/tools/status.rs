//! `nsmux status`

mod cache;

use std::time::Duration;

use clap::Args;

use super::{
    admin::Admin,
    output::{self, Format, table},
};
use crate::{config::names::join, server::StatusPage};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    admin: Admin,

    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<()> {
        let page = self.admin.status().await?;
        match self.output {
            Format::Json => output::print_json(&page),
            Format::Table => output::print(
                [
                    cache::tables(&page.report) + &ungranted(&page),
                    refusals(&page),
                    upstream(&page),
                ]
                .join("\n"),
            ),
        }
    }
}

fn ungranted(page: &StatusPage) -> String {
    match join(&page.ungranted).as_str() {
        "" => String::new(),
        names => format!(
            "\nOutside the set and closed to writes, until the account has rights there: {names}\n"
        ),
    }
}

fn refusals(page: &StatusPage) -> String {
    if page.refusals.is_empty() {
        return "No request or review was refused.\n".into();
    }
    let rows = page.refusals.iter().map(|refusal| {
        vec![
            refusal.of.clone(),
            refusal.resource.clone(),
            join(&refusal.verbs),
            refusal.count.to_string(),
            humantime::format_duration(Duration::from_secs(refusal.seconds_ago)).to_string(),
            refusal.remedy.clone(),
        ]
    });
    table(
        &["refused", "resource", "verbs", "times", "ago", "remedy"],
        rows,
    )
}

fn upstream(page: &StatusPage) -> String {
    let at = &page.upstream;
    let context = at
        .context
        .as_ref()
        .map(|name| format!(", by context {name}"));
    let (cluster, server, user) = (&at.cluster, &at.server, &at.user);
    format!(
        "Cluster {cluster} at {server}, as {user}{}.\n",
        context.unwrap_or_default()
    )
}
