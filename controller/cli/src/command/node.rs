//! `towline node`

use anyhow::Result;
use towline_plan::operation::{Departure, Procedure};
use towline_proto::NodeName;

use super::change::{self, OrderArgs};
use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Drain, clean and revoke a node that is in no spec, such as a pool's. To remove any other, edit the spec
    Remove {
        name: NodeName,
        /// Revoke it at once, with no drain and no word to its host. A node that cannot be reached needs this
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        order: OrderArgs,
    },
    /// Revoke a dead or re-imaged host, so that another can join under its name and take up its roles
    Replace {
        name: NodeName,
        /// Even if the host seems alive and well. It is not drained
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        order: OrderArgs,
    },
    /// Drain each node in turn, run a command there and reboot it, within the rollout's budgets
    Maintain(super::upkeep::MaintainArgs),
}

pub async fn run(client: &mut Client, command: Command) -> Result<()> {
    let (procedure, order) = match command {
        Command::Maintain(args) => return super::upkeep::maintain(client, args).await,
        Command::Remove { name, force, order } => (Procedure::Remove(Departure { node: name, force }), order),
        Command::Replace { name, force, order } => (Procedure::Replace(Departure { node: name, force }), order),
    };
    change::order(client, &procedure, Default::default(), &order).await
}
