//! Containers, their shims and their network namespaces. Those of containerd's other users are left as they are.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use towline_common::cache::children;
use towline_proto::{Runtime, Tree, Unit};

use super::tree;
use crate::{command::run, resource::unit};

/// How long a process has to end by itself, and then to die.
const GRACE: Duration = Duration::from_secs(5);

/// Ends every process that `is_wanted` picks by its directory in /proc.
fn end(signals: &[Signal], is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
    let pid = |process: &Path| Some(Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?));
    let find = || -> Result<Vec<Pid>> {
        Ok(children("/proc".as_ref())?.iter().filter_map(|it| pid(it).filter(|_| is_wanted(it))).collect())
    };
    for &signal in signals {
        let (began, mut told) = (Instant::now(), BTreeSet::new());
        while let pids @ [_, ..] = &find()?[..]
            && began.elapsed() < GRACE
        {
            pids.iter().filter(|&&pid| told.insert(pid)).for_each(|&pid| _ = kill(pid, signal));
            sleep(Duration::from_millis(50));
        }
    }
    let left = find()?;
    ensure!(left.is_empty(), "these processes do not end: {left:?}; reboot the host");
    Ok(())
}

pub fn is_in(process: &Path, cgroups: &[String]) -> bool {
    let memberships = fs::read_to_string(process.join("cgroup")).unwrap_or_default();
    let mut paths = memberships.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    paths.any(|path| cgroups.iter().any(|cgroup| Path::new(path).starts_with(cgroup)))
}

pub fn empty_cgroups(cgroups: &[String]) -> Result<()> {
    end(&[Signal::SIGTERM, Signal::SIGKILL], |process| is_in(process, cgroups))?;
    let mut slices = cgroups.iter().filter_map(|it| it.rsplit('/').next()).filter(|it| it.ends_with(".slice"));
    slices.try_for_each(|slice| run(&["systemctl", "stop", "--", slice]).map(drop))
}

/// Has containerd give up the namespace. Returns whether it is known to have no other.
pub fn vacate(runtime: &Runtime, unit: Option<&Unit>) -> Result<bool> {
    let own = [&*runtime.ctr, "--address", &runtime.socket, "--namespace", &runtime.namespace];
    let ctr = |arguments: &[&str]| run(&[&own[..], arguments].concat());
    // Only containerd can say who else uses it.
    let started = unit.filter(|_| Path::new(&runtime.ctr).exists()).map_or(Ok(()), |unit| unit::start(unit, false));
    let namespaces = match started.and_then(|()| ctr(&["namespaces", "list", "--quiet"])) {
        Ok(namespaces) => namespaces,
        Err(error) => {
            tracing::warn!("containerd's data stays, since it cannot say whose that is: {error:#}");
            return Ok(false);
        }
    };
    let delete_all = |kind: &str, options: &[&str]| {
        let names = ctr(&[kind, "list", "--quiet"])?;
        let names: Vec<_> = names.split_whitespace().collect();
        names.chunks(200).try_for_each(|names| ctr(&[&[kind, "delete"], options, names].concat()).map(drop))
    };
    // containerd deletes by itself the tasks that have just ended, and whatever is left dies with its shim.
    let _ = delete_all("tasks", &["--force"]);
    let is_sole = namespaces.split_whitespace().all(|it| it == runtime.namespace);
    if !is_sole {
        tracing::warn!("containerd has other users, so its data stays, less the cluster's containers and images");
        delete_all("containers", &[])?;
        delete_all("images", &["--sync"])?;
    }
    Ok(is_sole)
}

pub fn end_shims(runtime: &Runtime) -> Result<()> {
    end(&[Signal::SIGKILL], |process| {
        let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        let has = |flag, value| line.contains(&format!("\0{flag}\0{value}\0"));
        has("-namespace", &runtime.namespace) && has("-address", &runtime.socket)
    })
}

pub fn delete_namespaces(pattern: &str) -> Result<()> {
    const NAMED: &str = "/run/netns";
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let lived_in: BTreeSet<_> =
        children("/proc".as_ref())?.iter().filter_map(|it| identity(&it.join("ns/net"))).collect();
    let mut paths = children(NAMED.as_ref())?;
    paths.retain(|path| identity(path).is_some_and(|it| !lived_in.contains(&it)));
    let names = paths.iter().filter_map(|path| path.file_name().filter(|name| tree::matches(pattern, name))?.to_str());
    let names: Vec<String> = names.map(String::from).collect();
    tree::erase(&Tree { root: NAMED.into(), unmount: names.clone(), delete: names })
}
