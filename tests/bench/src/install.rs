//! From five bare hosts to a page that one pod fetches from another.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Host, Lab, PAGE, Stopwatch, in_parallel, kubeadm, paths, wait_until};

use crate::{
    compare::{Schedule, Side, compare, round},
    idle,
};

pub fn run(schedule: Schedule) -> Result<Value> {
    let mut idle = None;
    let mut figures = compare("install", schedule, |side, lab, hosts| {
        let clock = Stopwatch::start();
        install_and_load_page(side, lab, hosts, &clock)?;
        let seconds = clock.seconds();
        clock.step("off the clock: see that every node is Ready", || wait_until_ready(lab))?;
        if side == Side::Towline && idle.is_none() {
            idle = Some(idle::measure(hosts)?);
        }
        Ok(seconds)
    })?;
    figures["agent_rss_mb"] = json!(idle.map(|it| round(it.resident_megabytes)));
    figures["agent_cpu_percent"] = json!(idle.map(|it| round(it.cpu_percent)));
    Ok(figures)
}

/// The page is deployed the moment that the API takes it, on both sides. The installer must finish too.
fn install_and_load_page(side: Side, lab: &Lab, hosts: &[Host], clock: &Stopwatch) -> Result<()> {
    let jobs: [&(dyn Fn() -> Result<()> + Sync); 2] = [&|| install(side, lab, hosts, clock), &|| {
        wait_until("a kubeconfig", Duration::from_secs(300), || Ok(paths::kubeconfig().exists()))?;
        load_page(lab, clock)
    }];
    in_parallel(&jobs, |job| job()).map(drop)
}

pub fn install(side: Side, lab: &Lab, hosts: &[Host], clock: &Stopwatch) -> Result<()> {
    if side == Side::Kubeadm {
        return kubeadm::install(lab, hosts, clock);
    }
    clock.step("start the controller", || lab.start_controller())?;
    clock.step("install the agents, make tokens and join", || lab.enrol(hosts))?;
    lab.write_spec(&lab.spec()?.five_nodes())?;
    clock.detail(&clock.step("towline apply", || apply(lab))?);
    Ok(())
}

/// Gets a kubeconfig as soon as an operator who watches the progress could use one.
fn apply(lab: &Lab) -> Result<String> {
    let mut apply = lab.apply_command().args(["--timeout", "3m"]).stdout(Stdio::piped()).spawn()?;
    let mut progress = String::new();
    for line in BufReader::new(apply.stdout.take().context("no output")?).lines() {
        progress += &(line? + "\n");
        // Nodes' kubelets start once administrators have their rights.
        if progress.ends_with("kubelet  starting\n") && !paths::kubeconfig().exists() {
            lab.fetch_kubeconfig()?;
        }
    }
    ensure!(apply.wait()?.success(), "towline apply failed:\n{progress}");
    Ok(progress)
}

/// The same for both sides.
pub fn load_page(lab: &Lab, clock: &Stopwatch) -> Result<()> {
    clock.step("create the page's pods and Service", || lab.deploy_page())?;
    let page = clock.step("load the page", || lab.fetch_page())?;
    ensure!(page == PAGE, "the page says {page:?}");
    Ok(())
}

pub fn wait_until_ready(lab: &Lab) -> Result<()> {
    lab.kubectl(&["wait", "--for=condition=Ready", "--timeout=3m", "nodes", "--all"]).map(drop)
}
