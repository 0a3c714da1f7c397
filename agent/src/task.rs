//! A task: a command that runs once, and perhaps a reboot.
//!
//! The command runs in a unit of its own, so it may upgrade or restart the agent. That unit records the task's id
//! before it starts the command, and nothing ever starts one that has a record.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towline_common::durable::Document;
use towline_proto::{AGENT_COPY, Digest, Task, TaskReport, TaskState, Trouble};

use crate::{command::run, converge::Node, hold, journal::Journal, paths, resource::unit};

pub const UNIT: &str = "towline-task.service";
/// All that the latest command printed.
const OUTPUT: &str = "task.log";
const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Record {
    /// The boot that the command started in.
    boot_id: String,
    /// `None` until it has ended.
    outcome: Option<Result<(), Trouble>>,
}

impl Document for Record {
    const FORMAT: u32 = 1;
}

fn record_of(task: &Task) -> PathBuf {
    paths::state("tasks").join(Digest::of(&task.id).to_string())
}

pub fn boot_id() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot's id")?.trim().into())
}

/// Sees the assigned task through, and reports on it.
pub async fn follow(node: &Node) {
    let (host, mut journal, mut launched) = (node.host, node.journal.subscribe(), None);
    loop {
        let task = journal.borrow_and_update().assignment.task.clone();
        let mut pause = Duration::MAX;
        if let Some(task) = task {
            let (id, is_launched) = (task.id.clone(), launched.take().is_some_and(|id| id == task.id));
            let (state, trouble) =
                host.work(move || host.advance_task(&task, is_launched)).await.unwrap_or_else(|error| {
                    (TaskState::Blocked, Some(Trouble { error: format!("{error:#}"), ..Trouble::default() }))
                });
            launched = (state == TaskState::Running).then(|| id.clone());
            let answer = TaskReport { id, state: state.into(), trouble, boot_id: host.boot_id().unwrap_or_default() };
            node.report(|report| report.task = Some(answer));
            pause = match state {
                TaskState::Running => Duration::from_millis(200),
                TaskState::Blocked => Duration::from_secs(2),
                TaskState::Rebooting => Duration::from_secs(60),
                _ => pause,
            };
        } else {
            node.report(|report| report.task = None);
        }
        let _ = tokio::time::timeout(pause, journal.changed()).await;
    }
}

pub fn advance(task: &Task, is_launched: bool) -> Result<(TaskState, Option<Trouble>)> {
    // Before the record is read, or a command that ends in between would pass for one that was cut short.
    let is_running = unit::invocation(UNIT).is_some();
    let unless_held = || hold::reason().map_or(Ok(()), |reason| bail!("the node is on hold: {reason}"));
    let state = match Record::load(&record_of(task))? {
        None | Some(Record { outcome: None, .. }) if is_running => TaskState::Running,
        None => {
            ensure!(!is_launched, "the command could not be started; see `journalctl -u {UNIT}` there");
            unless_held()?;
            let unit = ["--collect", "--uid=root", "--property=EnvironmentFile=-/etc/default/towline-agent"];
            run(&[&["systemd-run", "--unit", UNIT], &unit[..], &[AGENT_COPY, "task"]].concat())?;
            TaskState::Running
        }
        Some(Record { outcome: None, .. }) => {
            return Ok((TaskState::Failed, Some(failure("the command was cut short, or the host went down under it"))));
        }
        Some(Record { outcome: Some(Err(trouble)), .. }) => return Ok((TaskState::Failed, Some(trouble))),
        Some(record) if task.reboot && record.boot_id == boot_id()? => {
            unless_held()?;
            tracing::info!("rebooting, as the controller has ordered");
            run(&["systemctl", "reboot"])?;
            TaskState::Rebooting
        }
        Some(_) => TaskState::Done,
    };
    Ok((state, None))
}

/// What the task's unit does.
pub fn carry_out() -> Result<()> {
    let task = Journal::read()?.assignment.task.context("no task is assigned")?;
    let (path, mut record) = (record_of(&task), Record { boot_id: boot_id()?, outcome: None });
    ensure!(Record::load(&path)?.is_none(), "this task has run already");
    let output =
        File::options().create(true).write(true).truncate(!task.command.is_empty()).open(paths::state(OUTPUT))?;
    record.save(&path)?;
    record.outcome = Some(execute(&task.command, output).map_err(|error| failure(&format!("{error:#}"))));
    record.save(&path)
}

fn execute(command: &[String], output: File) -> Result<()> {
    let Some((program, args)) = command.split_first() else { return Ok(()) };
    let status =
        Command::new(program).args(args).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).status();
    let status = status.with_context(|| format!("cannot run {program:?}"))?;
    ensure!(status.success(), "the command ended with {status}");
    Ok(())
}

fn failure(error: &str) -> Trouble {
    let log = File::open(paths::state(OUTPUT)).and_then(tail).unwrap_or_default();
    Trouble { error: error.into(), log, fatal: true }
}

/// The last lines, with nothing in them that a terminal would act on.
fn tail(mut output: File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    output.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).replace(|c: char| c.is_control() && c != '\n', " ");
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(command: &[&str]) -> (Result<()>, String) {
        let output = tempfile::tempfile().unwrap();
        let command: Vec<_> = command.iter().map(|&word| word.into()).collect();
        (execute(&command, output.try_clone().unwrap()), tail(output).unwrap())
    }

    #[test]
    fn arguments_stay_text() {
        let (result, said) = outcome(&["printf", "<%s>", "$HOME; `id` %h", "", "a b"]);
        assert_eq!((result.is_ok(), &*said), (true, "<$HOME; `id` %h><><a b>"));
    }

    #[test]
    fn a_failure_has_its_status_and_the_end_of_both_streams() {
        let (result, said) = outcome(&["sh", "-c", "seq 100000; printf 'no\\033[2J\\377\\r\\n' >&2; exit 3"]);
        assert_eq!(result.unwrap_err().to_string(), "the command ended with exit status: 3");
        assert!(said.starts_with("99982\n") && said.ends_with("100000\nno [2J\u{fffd}"), "{said}");
    }
}
