//! From five bare hosts to a page that one pod fetches from another.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Host, Lab, PAGE};

use crate::{
    compare::{Schedule, Side, compare, round},
    idle, kubeadm,
    stopwatch::Stopwatch,
};

pub fn run(schedule: Schedule) -> Result<Value> {
    let mut idle = None;
    let mut figures = compare("install", schedule, |side, lab, hosts| {
        let clock = Stopwatch::start();
        install(side, lab, hosts, &clock)?;
        load_page(lab, &clock)?;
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

pub fn install(side: Side, lab: &Lab, hosts: &[Host], clock: &Stopwatch) -> Result<()> {
    if side == Side::Kubeadm {
        return kubeadm::install(lab, hosts, clock);
    }
    clock.step("start the controller", || lab.start_controller())?;
    clock.step("install the agents, make tokens and join", || lab.enrol(hosts))?;
    let apply = || lab.apply(&lab.spec()?.five_nodes());
    clock.detail(&clock.step("towline apply, towline kubeconfig", apply)?);
    Ok(())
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
