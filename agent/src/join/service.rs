//! Starts the agent under systemd, whether a package or `cargo install` put it on the host.

use std::{fs, path::Path};

use anyhow::Result;
use towline_common::durable;

use crate::{command, resource::unit};

const UNIT: &str = include_str!("../../../packaging/towline-agent.service");
const PACKAGED_UNIT: &str = "/usr/lib/systemd/system/towline-agent.service";
const PACKAGED_PROGRAM: &str = "/usr/bin/towline-agent";
const LOCAL_UNIT: &str = "/etc/systemd/system/towline-agent.service";
/// Root must not run a program from a user's home, which that user can replace.
const LOCAL_PROGRAM: &str = "/usr/local/bin/towline-agent";
const NAME: &str = "towline-agent.service";

fn systemctl(verb: &[&str]) -> Result<()> {
    command::run(&[&["systemctl"], verb, &[NAME]].concat()).map(drop)
}

pub fn stop() -> Result<()> {
    if unit::is_installed(NAME) { systemctl(&["stop"]) } else { Ok(()) }
}

/// Undoes `start`, but stops nothing, and leaves the program for the next join.
pub fn disable() -> Result<()> {
    if unit::is_installed(NAME) {
        systemctl(&["disable", "--no-reload"])?;
    }
    if durable::read(Path::new(LOCAL_UNIT))?.is_some_and(|text| text == local_unit()) {
        durable::remove(Path::new(LOCAL_UNIT))?;
    }
    unit::reload()
}

fn local_unit() -> Vec<u8> {
    UNIT.replace(PACKAGED_PROGRAM, LOCAL_PROGRAM).into_bytes()
}

pub fn start() -> Result<()> {
    if !Path::new(PACKAGED_UNIT).exists() && install()? {
        systemctl(&["enable"])?;
        return systemctl(&["restart"]);
    }
    systemctl(&["enable", "--no-reload"])?;
    systemctl(&["start"])
}

/// Does what the package would. Says whether that changed anything.
fn install() -> Result<bool> {
    let mut changed = false;
    for (path, mode, content) in
        [(LOCAL_PROGRAM, 0o755, fs::read("/proc/self/exe")?), (LOCAL_UNIT, 0o644, local_unit())]
    {
        if durable::read(Path::new(path))?.as_ref() != Some(&content) {
            durable::write(Path::new(path), mode, &*content)?;
            changed = true;
        }
    }
    Ok(changed)
}
