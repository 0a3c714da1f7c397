//! One file for each command, or family of commands.

pub mod adopt;
pub mod backup;
pub mod bundle;
pub mod certs;
pub mod change;
pub mod check;
pub mod etcd;
mod follow;
pub mod import;
pub mod kubeconfig;
pub mod node;
pub mod relocate;
pub mod rollout;
mod rotate;
pub mod serve;
pub mod spec;
pub mod status;
pub mod store;
mod supply;
pub mod token;
pub mod upkeep;

use towline_proto::{ClusterName, ClusterRef};

#[derive(clap::Args)]
pub struct ClusterArg {
    /// Needed only where the controller has several
    #[arg(long, global = true, env = "TOWLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<ClusterName>,
}

impl ClusterArg {
    fn reference(&self) -> ClusterRef {
        ClusterRef { name: self.cluster.as_deref().unwrap_or_default().into() }
    }
}

#[derive(clap::Args)]
pub struct OutputArg {
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl OutputArg {
    fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    fn print<T: serde::Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        if self.is_json() { crate::show::json(value) } else { crate::show::text(as_text(value)) }
    }
}
