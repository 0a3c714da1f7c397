//! Which program the agent's own unit runs: the package's, or one that a drop-in names.
//!
//! A new program first runs on trial, from a drop-in under /run, beside a guard that takes that drop-in away when its
//! time is up. The guard is a shell script, and a reboot empties /run, so neither way back needs the new program.
//! The previous release must be able to read whatever an agent on trial writes, its journal above all.

use std::{env, path::Path, time::Duration};

use anyhow::{Context, Result};
use towline_common::durable;
use towline_proto::{AgentProgram, File, Unit};

use super::{Drift, Resource, file, unit};
use crate::command::run;

const UNIT: &str = "towline-agent.service";
const GUARD: &str = "towline-agent-guard.service";

/// Both sort after `override.conf`, and the trial's last.
const ADOPTED: &str = "/etc/systemd/system/towline-agent.service.d/towline-1-version.conf";
const TRIAL: &str = "/run/systemd/system/towline-agent.service.d/towline-2-trial.conf";

/// Holds the id of the trial that this process was started for.
const TRIAL_VARIABLE: &str = "TOWLINE_AGENT_TRIAL";

pub fn own_unit() -> Unit {
    Unit { name: UNIT.into(), text: String::new() }
}

fn drop_in(command: &str) -> String {
    format!("# Towline manages this file, and undoes edits to it.\n[Service]\nExecStart=\nExecStart={command}\n")
}

fn adopted(program: &AgentProgram) -> File {
    file::text(ADOPTED, 0o644, &drop_in(&format!("{} run", program.path)))
}

impl Resource for AgentProgram {
    fn observe(&self) -> Result<Drift> {
        adopted(self).observe()
    }

    fn converge(&self) -> Result<()> {
        adopted(self).converge()?;
        unit::reload()
    }

    fn remove(&self) -> Result<()> {
        if self.observe()?.is_none() { durable::remove(ADOPTED.as_ref()).and_then(|()| unit::reload()) } else { Ok(()) }
    }
}

/// Goes back to the package's program at the next start, whatever was under way. The caller has systemd reload.
pub fn abandon() -> Result<()> {
    stop_guard();
    [ADOPTED, TRIAL, &format!("{TRIAL}.failed")]
        .into_iter()
        .map(Path::new)
        .try_for_each(|path| durable::remove(path).map(|()| _ = path.parent().map(std::fs::remove_dir)))
}

/// One attempt to move to a program, or with `None` back to the package's.
#[derive(Clone)]
pub struct Trial {
    pub id: String,
    pub program: Option<AgentProgram>,
}

#[derive(Debug, PartialEq)]
pub enum Standing {
    /// The program runs, and would after a reboot.
    Adopted,
    /// This process is the one on trial.
    Running,
    /// The guard has ended the trial.
    Failed,
    Untried,
}

pub fn is_on_trial() -> bool {
    env::var_os(TRIAL_VARIABLE).is_some() && Path::new(TRIAL).exists()
}

impl Trial {
    pub fn standing(&self) -> Result<Standing> {
        let (runs, adopted) = match &self.program {
            Some(program) => (is_this_program(&program.path), program.observe()?.is_none()),
            None => (true, !Path::new(ADOPTED).exists()),
        };
        let failed = durable::read(format!("{TRIAL}.failed").as_ref())?.unwrap_or_default();
        Ok(if runs && adopted && !is_on_trial() {
            Standing::Adopted
        } else if runs && is_on_trial() && env::var(TRIAL_VARIABLE).is_ok_and(|id| id == self.id) {
            Standing::Running
        } else if String::from_utf8_lossy(&failed).contains(&self.mark()) {
            Standing::Failed
        } else {
            Standing::Untried
        })
    }

    fn mark(&self) -> String {
        format!("Environment={TRIAL_VARIABLE}={}\n", self.id)
    }

    /// Hands over to the guard, which ends this process.
    pub fn begin(&self, limit: Duration) -> Result<()> {
        let command = match &self.program {
            Some(program) => format!("{} run", program.path),
            None => packaged_command(&run(&["systemctl", "cat", UNIT])?).context("its unit has no ExecStart")?.into(),
        };
        stop_guard();
        let text = format!("{}TimeoutStopSec=5\n{}", drop_in(&command), self.mark());
        durable::write(format!("{TRIAL}.next").as_ref(), 0o644, text.as_bytes())?;
        // The guard makes the switch too, so there is no moment with a trial and no guard.
        // It sleeps, since a transient timer can be lost in a reload.
        let restart = format!("systemctl daemon-reload; systemctl restart {UNIT}");
        let script = format!(
            "mv {TRIAL}.next {TRIAL}; {restart}; sleep {}; mv {TRIAL} {TRIAL}.failed; {restart}",
            limit.as_secs()
        );
        let (unit, description) = (format!("--unit={GUARD}"), "--description=Puts the previous Towline agent back");
        run(&["systemd-run", "--collect", &unit, description, "/bin/sh", "-c", &script]).map(drop)
    }

    /// Makes a trial that has failed count as untried.
    pub fn annul(&self) -> Result<()> {
        durable::remove(format!("{TRIAL}.failed").as_ref())
    }

    /// Makes the program on trial the one that the unit runs from now on.
    pub fn adopt(&self) -> Result<()> {
        stop_guard();
        match &self.program {
            Some(program) => adopted(program).converge()?,
            None => durable::remove(ADOPTED.as_ref())?,
        }
        durable::remove(TRIAL.as_ref())?;
        unit::reload()
    }
}

fn is_this_program(path: &str) -> bool {
    Path::new(path).canonicalize().is_ok_and(|path| env::current_exe().is_ok_and(|own| own == path))
}

/// It fails where there is none.
fn stop_guard() {
    let _ = run(&["systemctl", "stop", GUARD]);
}

/// From the output of `systemctl cat`, which puts the unit's own file before its drop-ins.
fn packaged_command(files: &str) -> Option<&str> {
    files.lines().find_map(|line| line.strip_prefix("ExecStart="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packages_command_is_found_under_a_drop_in() {
        let files = format!("[Service]\nExecStart=/usr/local/bin/towline-agent run\n\n{}", drop_in("/opt/new run"));
        assert_eq!(packaged_command(&files), Some("/usr/local/bin/towline-agent run"));
    }
}
