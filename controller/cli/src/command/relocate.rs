//! `towline move`

use anyhow::Result;
use towline_proto::{ControlRequest, Destination, control_request::Order};

use super::ClusterArg;
use crate::{
    client::{Client, reply},
    show,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterArg,
}

#[derive(clap::Subcommand)]
enum Command {
    /// On the controller that has restored the cluster: print where its agents should go
    Destination,
    /// On the controller that the cluster leaves: freeze it, and send each agent on as it connects
    To { destination: Destination },
}

pub async fn run(client: &mut Client, Args { command, cluster }: Args) -> Result<()> {
    let mut operator = client.operator().await?;
    match command {
        Command::Destination => show::text(reply(operator.get_destination(cluster.reference()).await)?),
        Command::To { destination } => {
            let order = Some(Order::MoveTo(destination));
            reply(operator.control(ControlRequest { cluster: Some(cluster.reference()), order }).await)?;
            show::remark("Frozen here. `towline status` on the other controller shows the agents that have arrived.");
            Ok(())
        }
    }
}
