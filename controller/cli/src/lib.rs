//! `towline`: the controller, and the CLI that operates it.

mod client;
mod cloud_init;
mod command;
mod openstack;
mod show;
mod spec_file;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{client::Client, command::*};

/// Installs Kubernetes on Linux hosts, upgrades it and keeps it in repair.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The file that says where the controller is and who you are; `towline serve` writes it
    #[arg(long, global = true, env = "TOWLINE_CREDENTIALS", value_name = "FILE", default_value_os_t = serve::default_credentials())]
    credentials: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Serve(serve::Args),
    /// Back up the controller
    #[command(subcommand)]
    Backup(backup::Command),
    /// Fill a stopped controller's data directory from a backup
    Restore(backup::RestoreArgs),
    /// Move a stopped controller's keys and plans into an etcd, for several controllers to share
    Migrate(store::PlaceArgs),
    /// Send a cluster's agents to another controller
    Move(relocate::Args),
    /// Print a spec to start from
    Init(spec::InitArgs),
    /// Print the spec that another installer's settings amount to
    #[command(subcommand)]
    Import(import::Command),
    /// Check a spec, with no controller
    Validate(spec::ValidateArgs),
    /// Print the spec's JSON Schema, for editors
    Schema,
    /// Manage the tokens that hosts join with
    #[command(subcommand)]
    Token(token::Command),
    /// Show what applying a spec would do
    Plan(change::PlanArgs),
    /// Preview a spec, publish it and follow its rollout
    Apply(change::ApplyArgs),
    /// Take over a running cluster that kubeadm or Kubespray built
    Adopt(adopt::Args),
    /// Show a cluster, and whatever needs attention
    Status(status::Args),
    /// Test the network, DNS and the API from pods on the nodes
    Check(check::Args),
    /// Snapshot, restore and defragment etcd
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Follow or steer a rollout
    Rollout(rollout::Args),
    /// Remove or replace a node
    #[command(subcommand)]
    Node(node::Command),
    /// List a cluster's plans
    History(status::Args),
    /// Return to an earlier plan
    Rollback(change::RollbackArgs),
    /// Destroy a cluster: clean every host, and free its name. Volumes, etcd's data and snapshots are kept
    Reset(upkeep::ResetArgs),
    /// Carry all that a spec downloads into an air gap
    Bundle(bundle::Args),
    /// List and replace certificates and keys
    #[command(subcommand)]
    Certs(certs::Command),
    /// Print a short-lived kubeconfig for a role, or revoke a role's
    Kubeconfig(kubeconfig::Args),
}

/// For man pages and completions.
pub fn command_line() -> clap::Command {
    Cli::command()
}

#[tokio::main]
pub async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has left, and needs no message.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::FAILURE
        }
        Err(error) => {
            show::remark(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { credentials, command }: Cli) -> Result<()> {
    let client = &mut Client::new(credentials);
    match command {
        Command::Serve(args) => serve::run(args).await,
        Command::Backup(command) => backup::run(client, command).await,
        Command::Restore(args) => backup::restore(args).await,
        Command::Migrate(args) => store::migrate(args).await,
        Command::Move(args) => relocate::run(client, args).await,
        Command::Init(args) => spec::init(args),
        Command::Import(command) => import::run(command),
        Command::Validate(args) => spec::validate(args),
        Command::Schema => show::json(&towline_plan::spec::schema()),
        Command::Token(command) => token::run(client, command).await,
        Command::Plan(args) => change::plan(client, args).await,
        Command::Apply(args) => change::apply(client, args).await,
        Command::Adopt(args) => adopt::run(client, args).await,
        Command::Status(args) => status::status(client, args).await,
        Command::Check(args) => check::run(client, args).await,
        Command::Etcd(command) => etcd::run(client, command).await,
        Command::Rollout(args) => rollout::run(client, args).await,
        Command::Node(command) => node::run(client, command).await,
        Command::History(args) => status::history(client, args).await,
        Command::Rollback(args) => change::rollback(client, args).await,
        Command::Reset(args) => upkeep::reset(client, args).await,
        Command::Bundle(args) => bundle::run(client, args).await,
        Command::Certs(command) => certs::run(client, command).await,
        Command::Kubeconfig(args) => kubeconfig::run(client, args).await,
    }
}

#[test]
fn the_command_line_is_consistent() {
    command_line().debug_assert();
}
