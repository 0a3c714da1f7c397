//! One lab's lifetime. Only one exists on a machine, since its namespaces have fixed names.

use std::{env, fs::File, thread};

use anyhow::{Result, ensure};

use crate::{Host, Mirror, Parts, cache, files, hub, in_parallel, paths};

/// Set this to look around after a test.
const KEEP_VARIABLE: &str = "TOWLINE_LAB_KEEP";

pub struct Lab {
    pub parts: Parts,
    mirror: Option<Mirror>,
    keep: bool,
    _lock: File,
}

impl Lab {
    /// An empty lab that is taken down when it is dropped. Waits for any other to end.
    pub fn fresh() -> Result<Self> {
        let lock = lock()?;
        remove_everything()?;
        let keep = env::var_os(KEEP_VARIABLE).is_some_and(|value| !value.is_empty());
        let mut lab = Self::start(lock, keep)?;
        lab.mirror = Some(Mirror::start()?);
        Ok(lab)
    }

    /// The lab as it stands, or a new one. It stays up, so the caller must provide the mirror.
    pub fn lasting() -> Result<Self> {
        Self::start(lock()?, true)
    }

    /// Removes every host, process, mount and namespace, and keeps the caches.
    pub fn down() -> Result<()> {
        let _lock = lock()?;
        remove_everything()
    }

    fn start(lock: File, keep: bool) -> Result<Self> {
        let lab = Self { parts: cache::fill()?, mirror: None, keep, _lock: lock };
        files::link(lab.parts.kubectl(), paths::share().join("bin/kubectl"))?;
        hub::up()?;
        Ok(lab)
    }

    /// Boots these hosts side by side, giving each new one a bare disk.
    pub fn boot(&self, names: &[&str]) -> Result<Vec<Host>> {
        for (index, name) in names.iter().enumerate() {
            ensure!(!names[..index].contains(name), "{name} is listed twice");
        }
        let hosts = names.iter().map(|name| Host::allot(name)).collect::<Result<Vec<_>>>()?;
        in_parallel(&hosts, Host::power_on)?;
        Ok(hosts)
    }

    pub fn host(&self, name: &str) -> Result<Host> {
        Host::find(name)
    }

    pub fn hub(&self) -> Host {
        Host::hub()
    }

    /// Prints the end of the controller's log and of each host's journal. A panic does this too.
    pub fn print_logs(&self) {
        let log = self.controller_log();
        let lines: Vec<_> = log.lines().collect();
        eprintln!("--- controller\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        for host in Host::all() {
            let journal = host.run(&["journalctl", "--no-pager", "--no-hostname", "--lines=40"]);
            eprintln!("--- {}\n{}", host.name, journal.unwrap_or_else(|_| "(off)".into()));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_logs();
        }
        if !self.keep
            && let Err(error) = remove_everything()
        {
            eprintln!("lab: not fully removed; try `cargo lab down`: {error:#}");
        }
    }
}

fn lock() -> Result<File> {
    ensure!(nix::unistd::geteuid().is_root(), "the lab needs root; run this with sudo");
    files::lock("/run/towline-lab.lock", "another lab")
}

fn remove_everything() -> Result<()> {
    in_parallel(&Host::all(), Host::remove)?;
    hub::down()?;
    files::remove(paths::hosts())?;
    files::remove(paths::share())?;
    // Whoever chose this directory may keep other things in it.
    std::fs::remove_dir(paths::state()).ok();
    Ok(())
}
