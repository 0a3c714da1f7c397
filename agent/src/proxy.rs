//! The way from this host to the controller.

use std::path::Path;

use anyhow::Result;
use rustls::ClientConfig;
use towline_common::{
    dial::{self, Connection},
    durable,
    proxy::{FILE, Proxy},
};

pub fn configured() -> Result<Option<Proxy>> {
    Proxy::read(Path::new(FILE))
}

pub fn keep(proxy: &Proxy) -> Result<()> {
    durable::write(Path::new(FILE), 0o600, format!("{}\n", proxy.reveal()).as_bytes())
}

/// It may hold a password.
pub fn forget() -> Result<()> {
    let file = Path::new(FILE);
    if file.exists() { durable::remove(file).map(|()| _ = file.parent().map(std::fs::remove_dir)) } else { Ok(()) }
}

/// Reads the file each time, so that mending it is enough for an agent that cannot connect.
pub async fn dial(controllers: &[String], tls: ClientConfig) -> Result<Connection> {
    dial::dial_through(configured()?.as_ref(), controllers, tls).await
}
