//! Runs a small fleet and a large one against a real controller, and prints what each costs as one line of JSON.

mod bare;
mod cluster;
mod controller;
mod simulated;

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Map, Value, json};
use tokio::runtime::{Handle, Runtime};
use towline_common::identity::Credentials;
use towline_lab::{KUBERNETES_NEXT, Lab, in_hub, in_parallel, wait_until};

use crate::cluster::{Cluster, PATIENCE};

/// Long enough for the agents to have pruned, and to have heard of the latest peers.
const SETTLE: Duration = Duration::from_secs(8);

/// Times a controller with two simulated clusters, and again with a tenth of their nodes.
#[derive(Parser)]
struct Options {
    /// In each of the two large clusters
    #[arg(long)]
    nodes: u32,
    /// Plans that each change one node's label, to see how the store grows
    #[arg(long, default_value_t = 0)]
    plans: u32,
    /// The CA of the clients
    #[arg(long, hide = true)]
    bare_server: Option<String>,
}

#[derive(Default)]
struct Figures(Map<String, Value>);

impl Figures {
    fn note(&mut self, name: &str, figure: f64) {
        println!("{name:>28}  {figure:.3}");
        self.0.insert(name.into(), json!((figure * 1000.0).round() / 1000.0));
    }

    fn time<T>(&mut self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<()> {
        let began = Instant::now();
        work().map(|_| self.note(name, began.elapsed().as_secs_f64()))
    }

    fn get(&self, name: &str) -> f64 {
        self.0.get(name).and_then(Value::as_f64).unwrap_or(f64::NAN)
    }
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Options { nodes, plans, bare_server }: Options) -> Result<()> {
    if let Some(trust) = bare_server {
        return Runtime::new()?.block_on(bare::serve_and_time(nodes, &trust));
    }
    ensure!((150..=30_000).contains(&nodes), "--nodes is from 150 to 30000");
    towline_lab::become_root()?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let (small, mut large) = (measure(nodes as usize / 10, 0)?, measure(nodes as usize, plans)?);
    for name in ["quiet_change", "plan", "status", "upgrade"] {
        let seconds = format!("{name}_seconds");
        large.note(&format!("{name}_to_a_tenth"), large.get(&seconds) / small.get(&seconds));
    }
    large.note("enrol_to_a_hundredth", large.get("enrol_seconds") / small.get("enrol_at_a_tenth_seconds"));
    large.note("quiet_change_to_bare", large.get("quiet_change_seconds") / large.get("bare_broadcast_seconds"));
    large.note("restart_to_bare", large.get("restart_seconds") / large.get("bare_handshakes_seconds"));
    large.0.extend(
        [("benchmark", json!("fleet")), ("agents", json!(2 * nodes)), ("tenth", small.0.into())]
            .map(|(key, value)| (key.into(), value)),
    );
    println!("{}", Value::from(large.0));
    Ok(())
}

fn measure(nodes: usize, plans: u32) -> Result<Figures> {
    println!("two clusters of {nodes} nodes");
    let (lab, mut figures) = (Lab::fresh()?, Figures::default());
    lab.start_controller()?;
    // A runtime's threads are on the network of the thread that makes it.
    in_hub(|| {
        let agents =
            exercise(&lab, Runtime::new()?.handle(), nodes, plans, &mut figures).inspect_err(|_| lab.print_logs())?;
        lab.stop_controller()?;
        let bare = Runtime::new()?.block_on(bare::measure(agents))?;
        figures.note("bare_handshakes_seconds", bare.handshakes.as_secs_f64());
        figures.note("bare_broadcast_seconds", bare.broadcast.as_secs_f64());
        Ok(())
    })?;
    Ok(figures)
}

/// Returns each agent's credentials.
fn exercise(lab: &Lab, runtime: &Handle, nodes: usize, plans: u32, figures: &mut Figures) -> Result<Vec<Credentials>> {
    let mut clusters = [Cluster::install(lab, runtime, 0)?, Cluster::install(lab, runtime, 1)?];
    figures.note("enrol_at_a_tenth_seconds", enrol_up_to(&mut clusters[0], (nodes / 10).max(8))?);
    figures.note("grow_seconds", clusters[1].grow_to(nodes)?.as_secs_f64());
    figures.note("enrol_seconds", enrol_up_to(&mut clusters[0], nodes)?);
    thread::sleep(SETTLE);
    figures.note("controller_idle_cpu_percent", controller::idle_cpu_percent(lab)?);
    figures.note("controller_rss_mb", controller::megabytes(lab, "VmRSS")?);

    for cluster in &mut clusters {
        cluster.edit(json!({"components": {"host": {"sysctls": {"vm.max_map_count": "262144"}}}}))?;
    }
    figures.time("status_seconds", || clusters[0].towline(&["status"]))?;
    figures.time("plan_seconds", || clusters[0].plan())?;
    let quiet = controller::publish_to_complete(lab, || in_parallel(&clusters, Cluster::apply).map(drop))?;
    figures.note("quiet_change_seconds", quiet.as_secs_f64());

    clusters[0].edit(json!({"kubernetes": {"version": KUBERNETES_NEXT}}))?;
    figures.time("upgrade_seconds", || clusters[0].apply())?;
    figures.note("controller_peak_rss_mb", controller::megabytes(lab, "VmHWM")?);

    thread::sleep(SETTLE);
    let agents = || clusters.iter().flat_map(|it| &it.agents);
    let are_connected = |wanted| Ok(agents().all(|it| it.node.controller.borrow().is_some() == wanted));
    lab.kill_controller()?;
    wait_until("the agents to notice", PATIENCE, || are_connected(false))?;
    figures.time("restart_seconds", || {
        lab.start_controller()?;
        wait_until("the agents to be back", PATIENCE, || are_connected(true))
    })?;
    let credentials = agents().map(|it| it.credentials.clone()).collect();

    figures.note("store_mb", controller::store_megabytes(lab)?);
    figures.time("plans_seconds", || {
        (0..plans).try_for_each(|plan| {
            clusters[1].edit(json!({"nodes": {"cp1": {"labels": {"plan": plan.to_string()}}}}))?;
            clusters[1].apply().map(drop)
        })
    })?;
    figures.note("plans", plans.into());
    figures.note("store_after_plans_mb", controller::store_megabytes(lab)?);
    Ok(credentials)
}

/// The median time of the last five workers, which join one at a time.
fn enrol_up_to(cluster: &mut Cluster, nodes: usize) -> Result<f64> {
    cluster.grow_to(nodes - 5)?;
    thread::sleep(SETTLE);
    let mut times = (nodes - 4..=nodes).map(|size| cluster.grow_to(size)).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[2].as_secs_f64())
}
