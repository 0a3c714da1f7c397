//! What the controller's process costs, and what its log says it did when.

use std::{
    fs, thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use towline_lab::{Lab, Run, paths};

const IDLE_WINDOW: Duration = Duration::from_secs(30);

fn proc(lab: &Lab, file: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("/proc/{}/{file}", lab.controller_pid().context("the controller has exited")?))?)
}

/// Of `VmRSS` or `VmHWM`.
pub fn megabytes(lab: &Lab, key: &str) -> Result<f64> {
    let status = proc(lab, "status")?;
    let kibibytes = status.split_whitespace().skip_while(|it| !it.starts_with(key)).nth(1).context("no such figure")?;
    Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
}

/// Of one core, over two of each agent's heartbeats.
pub fn idle_cpu_percent(lab: &Lab) -> Result<f64> {
    // User and system time, in hundredths of a second.
    let ticks = || anyhow::Ok(proc(lab, "stat")?.split(' ').skip(13).take(2).flat_map(str::parse::<f64>).sum::<f64>());
    let (before, began) = (ticks()?, Instant::now());
    thread::sleep(IDLE_WINDOW);
    Ok((ticks()? - before) / began.elapsed().as_secs_f64())
}

pub fn store_megabytes(lab: &Lab) -> Result<f64> {
    let used = lab.hub().command("du").arg("-sB1").arg(paths::controller_data().join("store")).run()?;
    Ok(used.split_whitespace().next().unwrap_or_default().parse::<f64>()? / 1e6)
}

/// From the first plan that `work` publishes to the last that it completes.
pub fn publish_to_complete(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let earlier = lab.controller_log().len();
    work()?;
    let log = lab.controller_log().split_off(earlier);
    let time = |line: Option<&str>| -> Result<SystemTime> {
        Ok(humantime::parse_rfc3339(line.and_then(|it| it.split(' ').next()).context("the log does not say")?)?)
    };
    let published = time(log.lines().find(|it| it.contains("published plan")))?;
    Ok(time(log.lines().rfind(|it| it.contains("completed plan")))?.duration_since(published)?)
}
