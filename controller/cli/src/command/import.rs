//! `towline import`

use std::{env, path::PathBuf};

use anyhow::Result;
use towline_kubespray::Options;
use towline_proto::ClusterName;

use crate::show;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Translate a Kubespray inventory, with no Ansible and no controller
    ///
    /// The spec goes to standard output. Standard error says what Towline does differently, and lists every variable
    /// that was not translated. Secrets become references, and nothing in the inventory is run.
    Kubespray(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// What you give to `ansible-playbook -i`: a file or a directory. Later ones outrank earlier ones
    #[arg(required = true)]
    inventory: Vec<PathBuf>,
    /// Variables that outrank the inventory's, as for Ansible: `key=value`, JSON or `@FILE`
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    /// The cluster's name [default: from `cluster_name`, or else the inventory's directory]
    #[arg(long)]
    name: Option<ClusterName>,
}

pub fn run(Command::Kubespray(Args { inventory, extra_vars, name }): Command) -> Result<()> {
    let environment = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let options = Options { sources: inventory, extra_vars, name, environment: environment.collect() };
    let import = towline_kubespray::import(options)?;
    show::text(&import.text)?;
    show::remark(&import.remarks);
    Ok(())
}
