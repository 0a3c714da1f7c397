//! `towline serve`

use std::{
    net::SocketAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use towline_server::{CREDENTIALS_FILE, Config, backup::Schedule};

use super::store::{DATA_DIR, PlaceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "0.0.0.0:7443")]
    listen: SocketAddr,
    /// Where agents reach the controller. It goes into join tokens, so prefer a name that will last.
    /// With --store, name every controller
    /// [default: the addresses that it listens on]
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    advertise: Vec<String>,
    /// Save backups here, on a schedule and after each completed plan. Choose a place that outlives this machine
    #[arg(long, value_name = "DIR", requires = "backup_recipients")]
    backup_dir: Option<PathBuf>,
    /// The public keys that can read them, as from `towline backup key`
    #[arg(long, value_name = "FILE", requires = "backup_dir")]
    backup_recipients: Option<PathBuf>,
    #[arg(long, value_name = "DURATION", default_value = "6h", requires = "backup_dir", value_parser = interval)]
    backup_every: Duration,
    /// How many of them to keep
    #[arg(long, value_name = "COUNT", default_value = "28", requires = "backup_dir")]
    backup_keep: NonZeroUsize,
    #[command(flatten)]
    place: PlaceArgs,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!((1..=366 * 24 * 3600).contains(&interval.as_secs()), "choose between a second and a year");
    Ok(interval)
}

pub fn default_credentials() -> PathBuf {
    Path::new(DATA_DIR).join(CREDENTIALS_FILE)
}

pub async fn run(args: Args) -> Result<()> {
    let Args { place, listen, advertise, backup_dir, backup_recipients, backup_every: every, backup_keep } = args;
    let schedule = |(directory, recipients)| Schedule { directory, recipients, every, keep: backup_keep.get() };
    towline_common::log_to_stderr();
    let backups = backup_dir.zip(backup_recipients).map(schedule);
    let place = place.place()?;
    ensure!(place.etcd.is_none() || !advertise.is_empty(), "with --store, name every controller in --advertise");
    towline_server::serve(Config { place, listen, advertise, backups }).await
}
