//! A hold tells the agent to change nothing. It is a file, so it needs no controller and outlasts a reboot.

use anyhow::{Result, ensure};
use towline_common::durable;

use crate::paths;

const MAX_REASON: usize = 500;

pub fn begin(reason: &str) -> Result<()> {
    ensure!(reason.len() <= MAX_REASON, "the reason is longer than {MAX_REASON} bytes; shorten it");
    paths::create_state()?;
    durable::write(&paths::state("hold"), 0o644, reason.as_bytes())?;
    eprintln!("The agent will start no change or repair on this host until `towline-agent release`.");
    Ok(())
}

pub fn end() -> Result<()> {
    durable::remove(&paths::state("hold"))?;
    eprintln!("The agent is in charge again, and will undo edits to the files that it manages.");
    Ok(())
}

/// A hold that cannot be read is still a hold.
pub fn reason() -> Option<String> {
    match durable::read(&paths::state("hold")) {
        Ok(None) => None,
        Ok(Some(bytes)) if !bytes.is_empty() => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => Some("no reason given".into()),
    }
}
