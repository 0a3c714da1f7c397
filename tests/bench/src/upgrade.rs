//! One minor upgrade of five hosts, with etcd left alone, and the cost of an apply that changes nothing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_lab::{Host, KUBERNETES_NEXT, Lab, Run, Stopwatch, kubeadm, wait_until};

use crate::{
    compare::{Schedule, Side, compare, median, round},
    install::{install, load_page, wait_until_ready},
};

const SAMPLES: usize = 9;

pub fn run(schedule: Schedule) -> Result<Value> {
    let (mut applies, mut gets) = (Vec::new(), Vec::new());
    let mut figures = compare("upgrade", schedule, |side, lab, hosts| {
        println!("installing, off the clock");
        install(side, lab, hosts, &Stopwatch::start())?;
        wait_until_ready(lab)?;

        println!("upgrading to {KUBERNETES_NEXT}");
        let clock = Stopwatch::start();
        match side {
            Side::Towline => with_towline(lab, &clock)?,
            Side::Kubeadm => kubeadm::upgrade(lab, hosts, &clock)?,
        }
        clock.step("see that every node is upgraded and Ready", || wait_for_nodes(lab, hosts))?;
        let seconds = clock.seconds();

        println!("checking the cluster, off the clock");
        load_page(lab, &Stopwatch::start())?;
        if side == Side::Towline {
            for _ in 0..SAMPLES {
                applies.push(time(|| lab.apply_command().run())?);
                gets.push(time(|| lab.kubectl(&["get", "nodes"]))?);
            }
        }
        Ok(seconds)
    })?;
    let (apply, get) = (median(&applies), median(&gets));
    figures["no_change_apply_seconds"] = json!(apply);
    figures["get_nodes_seconds"] = json!(get);
    figures["no_change_ratio"] = json!(apply.zip(get).map(|(apply, get)| round(apply / get)));
    Ok(figures)
}

fn with_towline(lab: &Lab, clock: &Stopwatch) -> Result<()> {
    lab.write_spec(&lab.spec()?.five_nodes().kubernetes(KUBERNETES_NEXT))?;
    let apply = || lab.apply_command().args(["--allow", "one-way", "--timeout", "15m"]).run();
    clock.detail(&clock.step("towline apply", apply)?);
    Ok(())
}

fn wait_for_nodes(lab: &Lab, hosts: &[Host]) -> Result<()> {
    let done = |node: &&Value| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        node["status"]["nodeInfo"]["kubeletVersion"] == format!("v{KUBERNETES_NEXT}")
            && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    wait_until("the upgraded nodes", Duration::from_secs(180), || {
        let nodes = lab.kubectl_json(&["get", "nodes"])?;
        Ok(nodes["items"].as_array().context("no nodes")?.iter().filter(done).count() == hosts.len())
    })
}

fn time(work: impl FnOnce() -> Result<String>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}
