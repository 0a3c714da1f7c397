//! `towline serve`

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use towline_server::{CREDENTIALS_FILE, Config};

const DATA_DIR: &str = "/var/lib/towline";

#[derive(clap::Args)]
pub struct Args {
    /// Where keys, plans and downloads are kept
    #[arg(long, value_name = "DIR", default_value = DATA_DIR)]
    data_dir: PathBuf,
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "0.0.0.0:7443")]
    listen: SocketAddr,
    /// Where agents reach the controller. It goes into join tokens, so prefer a name that will last
    /// [default: the addresses that it listens on]
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    advertise: Vec<String>,
}

pub fn default_credentials() -> PathBuf {
    Path::new(DATA_DIR).join(CREDENTIALS_FILE)
}

pub async fn run(Args { data_dir, listen, advertise }: Args) -> Result<()> {
    towline_common::log_to_stderr();
    towline_server::serve(Config { data_dir, listen, advertise }).await
}
