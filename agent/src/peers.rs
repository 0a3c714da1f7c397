//! The table of peers on disk, where api-proxy and the boot unit find it with no agent running.

use anyhow::{Context, Result};
use prost::Message;
use towline_common::durable;
use towline_proto::Peers;

use crate::paths;

pub fn read() -> Result<Peers> {
    let bytes = durable::read(&paths::state("peers"))?.unwrap_or_default();
    Peers::decode(&*bytes).context("the table of peers is damaged")
}

pub fn write(peers: &Peers) -> Result<()> {
    if read().is_ok_and(|stored| stored == *peers) {
        return Ok(());
    }
    durable::write(&paths::state("peers"), 0o600, &*peers.encode_to_vec())
}
