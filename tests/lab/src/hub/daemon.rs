//! Hub processes that outlive the command that starts them, and are ended by their recorded id.

use std::{
    fs::File,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use nix::sys::signal::Signal;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};

use crate::{files, paths, wait_until};

const PATIENCE: Duration = Duration::from_secs(30);

/// Named for its files on the hub, NAME.pid and NAME.log.
pub struct Daemon<'a>(pub &'a str);

impl Daemon<'_> {
    /// Starts the process unless it runs, and waits until `ready` accepts what it has printed since.
    pub fn start(&self, mut command: Command, ready: impl Fn(&str) -> bool) -> Result<()> {
        if self.pid().is_some() {
            return Ok(());
        }
        let earlier = self.log().len();
        let log = File::options().create(true).append(true).open(self.file("log"))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        let mut child = command.spawn().with_context(|| format!("starting the {}", self.0))?;
        let pid = i32::try_from(child.id())?;
        files::write(self.file("pid"), format!("{pid} {}", started(pid).unwrap_or_default()))?;
        thread::spawn(move || child.wait());

        let printed = || self.log().get(earlier..).unwrap_or_default().to_owned();
        wait_until(&format!("the {} to start", self.0), PATIENCE, || Ok(self.pid().is_none() || ready(&printed())))?;
        ensure!(self.pid().is_some(), "the {} exited:\n{}", self.0, printed());
        Ok(())
    }

    pub fn end(&self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        wait_until(&format!("the {} to exit", self.0), PATIENCE, || Ok(self.pid().is_none()))?;
        files::remove(self.file("pid"))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        match self.pid().map(|pid| kill(Pid::from_raw(pid), signal)) {
            None | Some(Ok(()) | Err(Errno::ESRCH)) => Ok(()),
            Some(Err(error)) => Err(error).context(format!("signalling the {}", self.0)),
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.file("log")).unwrap_or_default()).into()
    }

    /// The start time tells this process from a later one that was given the same id.
    pub fn pid(&self) -> Option<i32> {
        let record = files::read(self.file("pid")).ok()?;
        let (pid, start) = record.split_once(' ')?;
        let pid = pid.parse().ok()?;
        (started(pid)? == start).then_some(pid)
    }

    fn file(&self, extension: &str) -> PathBuf {
        paths::hub().join(self.0).with_extension(extension)
    }
}

pub(super) fn kill_all() -> Result<()> {
    let entries = files::list(paths::hub());
    let mut names = entries.iter().filter_map(|path| files::name(path).strip_suffix(".pid"));
    names.try_for_each(|name| Daemon(name).end(Signal::SIGKILL))
}

/// When a live process started, in clock ticks since boot.
fn started(pid: i32) -> Option<String> {
    let stat = files::read(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // A zombie's other threads may still hold its ports and locks.
    let gone = *fields.first()? == "Z" && *fields.get(17)? == "1";
    fields.get(19).filter(|_| !gone).map(|&ticks| ticks.into())
}
