//! Runs the fleet simulator, which is a program of its own because it has to be optimised.

use std::process::Command;

use anyhow::{Result, ensure};

/// It prints its own figures.
pub fn run(nodes: u32, plans: u32) -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--release", "--package", "towline-fleet", "--"]);
    ensure!(cargo.args([format!("--nodes={nodes}"), format!("--plans={plans}")]).status()?.success(), "fleet failed");
    Ok(())
}
