//! systemd units. Converging one writes and enables it; starting it is a separate, deliberate act.

use std::{collections::HashMap, path::Path, time::Duration};

use anyhow::Result;
use serde_json::Value;
use towline_proto::{File, StoppedUnit, Symlink, Unit};

use super::{Drift, Resource, file};
use crate::command::run;

const DIRECTORY: &str = "/etc/systemd/system";

/// The link is what `systemctl enable` would make, without the reload that it costs.
pub fn parts(unit: &Unit) -> (File, Symlink) {
    let target = format!("{DIRECTORY}/{}", unit.name);
    let link = Symlink { path: format!("{DIRECTORY}/multi-user.target.wants/{}", unit.name), target: target.clone() };
    (file::text(target, 0o644, &unit.text), link)
}

impl Resource for Unit {
    fn observe(&self) -> Result<Drift> {
        let (file, link) = parts(self);
        Ok(file.observe()?.or(link.observe()?.map(|_| format!("{} was disabled", self.name))))
    }

    fn converge(&self) -> Result<()> {
        let (file, link) = parts(self);
        let replacing = is_installed(&self.name);
        file.converge()?;
        link.converge()?;
        // systemd finds a new unit by itself, but may have an older one or the distribution's loaded.
        if replacing { reload() } else { Ok(()) }
    }

    fn claim(&self) -> Result<()> {
        parts(self).0.claim()
    }

    fn keep(&self) -> Result<Option<std::path::PathBuf>> {
        parts(self).0.keep()
    }

    fn remove(&self) -> Result<()> {
        let (file, link) = parts(self);
        if state(self)?.loaded {
            run(&["systemctl", "stop", "--", &self.name])?;
            // systemd goes on listing a failed unit whose file is gone.
            if state(self)?.failed {
                run(&["systemctl", "reset-failed", "--", &self.name])?;
            }
        }
        link.remove()?;
        file.remove()?;
        reload()
    }
}

fn running(stopped: &StoppedUnit) -> Unit {
    Unit { name: stopped.name.clone(), text: stopped.text.clone() }
}

/// The file stays as it is, so that the unit's logs and state can still be asked for by name.
impl Resource for StoppedUnit {
    fn observe(&self) -> Result<Drift> {
        let unit = running(self);
        let is_wanted = parts(&unit).1.observe()?.is_none() || !state(&unit)?.stopped;
        Ok(is_wanted.then(|| format!("{} was started or enabled, and is to be stopped", self.name)))
    }

    fn converge(&self) -> Result<()> {
        let unit = running(self);
        parts(&unit).1.remove()?;
        stop(&unit)
    }

    fn remove(&self) -> Result<()> {
        running(self).remove()
    }
}

/// Gives it two seconds. A server that has lost its store waits a minute for requests that cannot be answered.
pub fn stop(unit: &Unit) -> Result<()> {
    if state(unit)?.stopped {
        return Ok(());
    }
    run(&["systemctl", "stop", "--no-block", "--", &unit.name])?;
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(200));
        if state(unit)?.stopped {
            return Ok(());
        }
    }
    // It may have ended just now.
    let _ = run(&["systemctl", "kill", "--signal=KILL", "--", &unit.name]);
    run(&["systemctl", "stop", "--", &unit.name]).map(drop)
}

pub fn reload() -> Result<()> {
    run(&["systemctl", "daemon-reload"]).map(drop)
}

#[derive(Debug, Default)]
pub struct State {
    pub loaded: bool,
    pub needs_reload: bool,
    /// Running, or a one-shot job that succeeded.
    pub active: bool,
    /// systemd has given up on it.
    pub failed: bool,
    /// Stopped, and not about to be started again.
    pub stopped: bool,
    /// Times that it has died and been started again since anyone last started it.
    pub restarts: u32,
    /// Differs for each run of the unit.
    pub invocation: String,
}

pub fn state(unit: &Unit) -> Result<State> {
    let properties = "--property=LoadState,NeedDaemonReload,ActiveState,Result,NRestarts,InvocationID,Job";
    let shown = run(&["systemctl", "show", properties, "--", &unit.name])?;
    let values: HashMap<_, _> = shown.lines().filter_map(|line| line.split_once('=')).collect();
    let value = |key| values.get(key).copied().unwrap_or_default();
    Ok(State {
        loaded: value("LoadState") == "loaded",
        needs_reload: value("NeedDaemonReload") == "yes",
        active: value("ActiveState") == "active"
            || is_job(unit) && (value("ActiveState"), value("Result")) == ("inactive", "success"),
        failed: value("ActiveState") == "failed",
        stopped: matches!(value("ActiveState"), "inactive" | "failed") && matches!(value("Job"), "" | "0"),
        restarts: value("NRestarts").parse().unwrap_or(0),
        invocation: value("InvocationID").into(),
    })
}

/// A unit that runs and ends, such as the service behind a timer. Being stopped is its normal state.
pub fn is_job(unit: &Unit) -> bool {
    let says = |key, values: &[&str]| {
        let mut settings = unit.text.lines().filter_map(|line| line.split_once('='));
        settings.any(|(found, value)| found.trim() == key && values.contains(&value.trim()))
    };
    says("Type", &["oneshot"]) && !says("RemainAfterExit", &["yes", "true", "on", "1"])
}

/// The id of a unit's run. systemd keeps it in a link, so looking costs no process, which matters to an idle agent.
pub fn invocation(name: &str) -> Option<String> {
    Some(std::fs::read_link(format!("/run/systemd/units/invocation:{name}")).ok()?.to_str()?.into())
}

pub fn is_installed(name: &str) -> bool {
    let exists_in = |directory| Path::new(directory).join(name).symlink_metadata().is_ok();
    [
        DIRECTORY,
        "/run/systemd/system",
        "/usr/local/lib/systemd/system",
        "/usr/lib/systemd/system",
        "/lib/systemd/system",
    ]
    .into_iter()
    .any(exists_in)
}

/// Running now, or at the next boot.
pub fn is_in_force(name: &str) -> bool {
    invocation(name).is_some() || Path::new(DIRECTORY).join("multi-user.target.wants").join(name).exists()
}

/// Returns once the old process is gone and the new one has been started. Whether it stays up is the probe's to say.
pub fn start(unit: &Unit, restart: bool) -> Result<()> {
    let start = || run(&["systemctl", if restart { "restart" } else { "start" }, "--", &unit.name]).map(drop);
    // A crash may have come between writing a unit over an older one and the reload.
    if restart && state(unit)?.needs_reload {
        reload()?;
    }
    // An old systemd that has looked for a unit in vain does not look again until it is reloaded.
    start().or_else(|error| if state(unit)?.loaded { Err(error) } else { reload().and_then(|()| start()) })
}

/// The last few lines of the unit's latest run, or of the one before if it is being restarted over and over: the
/// latest may not have come to its end yet.
pub fn log_tail(unit: &Unit) -> Result<String> {
    let (of_unit, fields) = (format!("_SYSTEMD_UNIT={}", unit.name), "--output-fields=MESSAGE,_SYSTEMD_INVOCATION_ID");
    let log = run(&["journalctl", "--quiet", "--all", "--output=json", fields, "--lines=500", &of_unit])?;
    let mut entries: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    // In the agent's own unit, the run that failed came before this one.
    let own = std::env::var("INVOCATION_ID").unwrap_or_default();
    entries.retain(|entry| entry["_SYSTEMD_INVOCATION_ID"] != *own);
    let runs = entries.chunk_by(|a, b| a["_SYSTEMD_INVOCATION_ID"] == b["_SYSTEMD_INVOCATION_ID"]);
    let run = runs.rev().take(if state(unit)?.restarts > 1 { 2 } else { 1 }).last().unwrap_or_default();
    let lines = run[run.len().saturating_sub(5)..].iter().filter_map(|entry| entry["MESSAGE"].as_str());
    Ok(lines.map(|line| format!("{line:.600}")).collect::<Vec<_>>().join("\n"))
}

pub fn active_among(units: &[String]) -> Result<Vec<String>> {
    if units.is_empty() {
        return Ok(Vec::new());
    }
    let mut argv = vec!["systemctl", "list-units", "--plain", "--no-legend", "--state=active,activating", "--"];
    argv.extend(units.iter().map(String::as_str));
    Ok(run(&argv)?.lines().filter_map(|line| line.split_whitespace().next().map(String::from)).collect())
}
