//! `towline node maintain` and `towline reset`.

use anyhow::Result;
use towline_plan::operation::{Maintenance, Procedure};
use towline_proto::Task;

use super::change::{self, OrderArgs};
use crate::client::Client;

#[derive(clap::Args)]
pub struct MaintainArgs {
    /// Only these nodes and groups [default: every node]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    limit: Vec<String>,
    /// Reboot each node once the command has succeeded there
    #[arg(long)]
    reboot: bool,
    #[command(flatten)]
    order: OrderArgs,
    /// A program and its arguments, run as root with no shell. It is stored in the plan, so put no secret in it
    #[arg(last = true, required_unless_present = "reboot")]
    command: Vec<String>,
}

pub async fn maintain(client: &mut Client, MaintainArgs { limit, reboot, order, command }: MaintainArgs) -> Result<()> {
    // No plan's number would do: a controller that was restored from a backup gives numbers out again.
    let task = Task { id: format!("{:032x}", fastrand::u128(..)), command, reboot };
    let maintenance = Maintenance { task, limit: limit.into_iter().collect() };
    change::order(client, &Procedure::Maintain(maintenance), Default::default(), &order).await
}

#[derive(clap::Args)]
pub struct ResetArgs {
    /// Forget the nodes that cannot be reached. Their hosts run on, until `towline-agent reset` there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    order: OrderArgs,
}

pub async fn reset(client: &mut Client, ResetArgs { force, order }: ResetArgs) -> Result<()> {
    change::order(client, &Procedure::Reset { force }, Default::default(), &order).await
}
