//! The options that say where a controller keeps its state, and `towline migrate`.

use std::{os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::Result;
use nix::unistd;
use towline_server::store::{Etcd, EtcdSettings, Place};

use crate::show;

pub const DATA_DIR: &str = "/var/lib/towline";

#[derive(clap::Args)]
pub struct PlaceArgs {
    /// Where keys, plans, snapshots and downloads are kept
    #[arg(long, value_name = "DIR", default_value = DATA_DIR)]
    data_dir: PathBuf,
    #[command(flatten)]
    etcd: Option<EtcdArgs>,
}

#[derive(clap::Args)]
#[group(requires_all = ["store", "store_ca", "store_cert", "store_key", "seal_key"])]
#[command(next_help_heading = "Controllers that back each other up")]
struct EtcdArgs {
    /// Keep keys and plans in an etcd, as in etcd://HOST:2379,HOST:2379/FOLDER. Not in one that Towline manages
    #[arg(long, value_name = "URL", required = false)]
    store: String,
    /// The CA of that etcd's members
    #[arg(long, value_name = "FILE", required = false)]
    store_ca: PathBuf,
    /// A client certificate for it
    #[arg(long, value_name = "FILE", required = false)]
    store_cert: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE", required = false)]
    store_key: PathBuf,
    /// Encrypts all that goes into etcd; from `openssl rand -hex 32`, and the same on every controller
    #[arg(long, value_name = "FILE", required = false)]
    seal_key: PathBuf,
}

impl PlaceArgs {
    pub fn place(self) -> Result<Place> {
        let etcd = |EtcdArgs { store, store_ca, store_cert, store_key, seal_key }| {
            Etcd::new(&EtcdSettings { url: store, ca: store_ca, certificate: store_cert, key: store_key, seal_key })
        };
        Ok(Place { data_dir: self.data_dir, etcd: self.etcd.map(etcd).transpose()? })
    }

    /// For work on a stopped controller's data, whose own user could not read what root wrote there.
    pub fn into_owned_place(self) -> Result<Place> {
        let place = self.place()?;
        if let Some(directory) = place.data_dir.metadata().ok().filter(|_| unistd::geteuid().is_root()) {
            unistd::setgroups(&[])?;
            unistd::setgid(directory.gid().into()).and_then(|()| unistd::setuid(directory.uid().into()))?;
        }
        Ok(place)
    }
}

pub async fn migrate(args: PlaceArgs) -> Result<()> {
    let moved = show::count(args.into_owned_place()?.migrate().await?, "record");
    show::remark(format_args!(
        "Moved {moved} into etcd. Start each controller with the same options, and --advertise."
    ));
    Ok(())
}
