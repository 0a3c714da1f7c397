//! `towline status` and `towline history`

use anyhow::Result;
use towline_plan::view::HistoryEntry;

use super::{ClusterArg, OutputArg};
use crate::{
    client::{Client, read, reply},
    show,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) cluster: ClusterArg,
    #[command(flatten)]
    pub(super) output: OutputArg,
}

pub async fn status(client: &mut Client, Args { cluster, output }: Args) -> Result<()> {
    output.print(&client.watch(&cluster.reference()).await?.next().await?, show::status::whole)
}

pub async fn history(client: &mut Client, Args { cluster, output }: Args) -> Result<()> {
    let plans: Vec<HistoryEntry> = read(reply(client.operator().await?.history(cluster.reference()).await)?)?;
    let row = |it: &HistoryEntry| {
        let outcome =
            it.outcome.map_or_else(|| if it.active { "unfinished" } else { "queued" }.into(), |it| show::word(&it));
        let title = if it.one_way { format!("{} (one-way)", it.title) } else { it.title.clone() };
        [
            format!("{}{}", it.plan, if it.active { "*" } else { "" }),
            show::time(it.published),
            it.kubernetes.to_string(),
            outcome,
            title,
        ]
    };
    output.print(&plans, |plans| {
        show::table(["PLAN", "PUBLISHED", "KUBERNETES", "OUTCOME", "WHAT"], plans.iter().map(row))
    })
}
