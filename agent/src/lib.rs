//! `towline-agent`: makes a Linux host match its assignment. It knows Linux, and nothing of Kubernetes.

mod api_proxy;
mod check;
mod command;
mod connection;
mod converge;
mod facts;
mod hold;
pub mod host;
mod inspect;
mod join;
mod journal;
mod paths;
mod peers;
mod probe;
mod proxy;
mod relay;
mod renewal;
mod reset;
mod resource;
mod task;
mod transfer;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};

pub use crate::{
    connection::{Controller, Identity},
    converge::Node,
    journal::Journal,
};

/// Towline's node agent.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Enrol this host with a controller, and start the agent
    Join(join::Args),
    /// Go over to a controller that has restored this cluster from a backup
    Move {
        /// From `towline move destination` on that controller
        destination: towline_proto::Destination,
    },
    /// Make the agent leave this host alone while you work on it, until `release`
    Hold {
        /// Shown in `towline status`
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
    },
    /// End a hold
    Release,
    /// Undo all that Towline did on this host, with no controller. Volumes and etcd's data are kept
    Reset(reset::Args),
    /// Run the agent (towline-agent.service does this)
    Run,
    /// Balance local connections over the API servers that are ready (api-proxy.service does this)
    ApiProxy(api_proxy::Args),
    /// Put back the kernel settings, links and routes that a reboot loses (towline-network.service does this)
    Restore,
    /// Offer one page of a loopback server to the network (kube-proxy-metrics.service does this)
    Relay(relay::Args),
    #[command(hide = true)]
    CheckPod(check::Args),
    #[command(hide = true)]
    Task,
}

/// For man pages and completions.
pub fn command_line() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let needs_root = !matches!(command, Command::ApiProxy(_) | Command::Relay(_) | Command::CheckPod(_));
    ensure!(!needs_root || nix::unistd::geteuid().is_root(), "towline-agent needs root; run it with sudo");
    towline_common::log_to_stderr();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // Longer than the pause between checks, so that an idle agent does not keep making threads.
    runtime.enable_all().thread_keep_alive(Duration::from_secs(15)).build()?.block_on(async {
        match command {
            Command::Join(args) => join::join(args).await,
            Command::Move { destination } => connection::move_by_hand(destination).await,
            Command::Hold { reason } => hold::begin(&reason),
            Command::Release => hold::end(),
            Command::Reset(args) => reset::reset(&args),
            Command::Run => serve().await,
            Command::ApiProxy(args) => api_proxy::serve(args).await,
            Command::Restore => converge::restore(),
            Command::Relay(args) => relay::serve(args).await,
            Command::Task => task::carry_out(),
            Command::CheckPod(args) => check::run(args).await,
        }
    })
}

async fn serve() -> Result<()> {
    let _sole = paths::lock()?;
    let identity = Identity::read()?.context("this host has not joined a cluster; run `towline-agent join TOKEN`")?;
    let node = Node::open(&host::Linux)?;
    let mut journal = node.journal.subscribe();
    if journal.borrow().assignment.leave.is_some() {
        return reset::leave::serve(identity, node).await;
    }
    tokio::select! {
        ended = work(identity, node.clone()) => ended,
        // systemd starts it again, and that process has no worker that could repair what is being removed.
        _ = journal.wait_for(|journal| journal.assignment.leave.is_some()) => Ok(()),
    }
}

/// Stays connected, and makes the node's host match its assignment.
pub async fn work(identity: Identity, node: std::sync::Arc<Node>) -> Result<()> {
    tokio::try_join!(converge::run(node.clone()), connection::run(identity, node)).map(drop)
}
