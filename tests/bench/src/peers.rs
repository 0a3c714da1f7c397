//! A fleet fetches one file over equal links: from the controller alone, and with peers.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Host, Lab, Mirror, Payload, Run, Spec, Stopwatch, in_parallel, wait_until};

use crate::compare::round;

const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy)]
pub struct Size {
    pub agents: usize,
    pub megabytes: u64,
    pub megabits: u64,
}

struct Fleet {
    lab: Lab,
    spec: Spec,
    hosts: Vec<Host>,
}

struct Fetch {
    seconds: f64,
    /// Of all cores.
    cpu_percent: f64,
}

pub fn run(size: Size) -> Result<Value> {
    let Size { agents, megabytes, megabits } = size;
    println!("\npeers: {agents} agents, {megabytes} MB, {megabits} Mbit/s");
    let (clock, bytes) = (Stopwatch::start(), megabytes * 1_000_000);
    let fleet = clock.step("boot, enrol and shape the links", || Fleet::start(size))?;
    let all = |name, peers| fleet.fetch(&Payload::noise(name, bytes)?, peers, &fleet.hosts);
    let shared = clock.step("with peers", || all("shared", true))?;
    let alone = clock.step("from the controller alone", || all("alone", false))?;
    let smaller = (bytes / 10).max(2_000_000);
    let sound = clock.step("a smaller file, from a sound first peer", || fleet.seeded("sound", smaller, false))?;
    let corrupt = clock.step("the same, from a corrupt one", || fleet.seeded("corrupt", smaller, true))?;
    Ok(json!({
        "benchmark": "peers",
        "agents": agents,
        "megabytes": megabytes,
        "link_megabits": megabits,
        "peers_seconds": shared.seconds,
        "peers_cpu_percent": shared.cpu_percent,
        "controller_alone_seconds": alone.seconds,
        "controller_alone_cpu_percent": alone.cpu_percent,
        "speedup": round(alone.seconds / shared.seconds),
        "seeded_megabytes": smaller as f64 / 1e6,
        "sound_peer_seconds": sound.seconds,
        "corrupt_peer_seconds": corrupt.seconds,
    }))
}

impl Fleet {
    /// The spec's mirror has none of Kubernetes, so the agents fetch only the file and start nothing.
    fn start(Size { agents, megabits, .. }: Size) -> Result<Self> {
        let (lab, names) = (Lab::fresh()?, Vec::from_iter((1..=agents).map(|number| format!("n{number}"))));
        let hosts = lab.boot(&Vec::from_iter(names.iter().map(String::as_str)))?;
        lab.start_controller()?;
        lab.enrol(&hosts)?;
        let spec = names.iter().fold(lab.spec()?, |spec, name| spec.node(name, &["kube_node"]));
        let spec = spec.node("n1", &["etcd", "kube_control_plane", "first"]);
        let spec =
            spec.merge(json!({"groups": {"first": {}}, "downloads": {"mirror": format!("{}/empty", Mirror::URL)}}));
        let fleet = Self { lab, spec, hosts };
        // The hosts' checks and the cluster's images stay off the clock.
        fleet.fetch(&Payload::noise("first", 1000)?, false, &fleet.hosts)?;
        let has_images = |host: &Host| Ok(host.sh("journalctl --unit=towline-agent")?.contains("images: staged"));
        fleet.hosts.iter().try_for_each(|host| wait_until("the images", PATIENCE, || has_images(host)))?;

        let shape = format!("root tbf rate {megabits}mbit burst 256kb latency 50ms");
        in_parallel(&fleet.hosts, |host| host.sh(&format!("tc qdisc add dev eth0 {shape}")))?;
        // The bridge's own queue carries what the controller sends, and each port's what one host receives.
        let ports = "$(ip -brief link show master br0 | cut -d @ -f 1)";
        fleet.lab.hub().sh(&format!("for link in br0 {ports}; do tc qdisc add dev $link {shape}; done"))?;
        Ok(fleet)
    }

    /// From `apply` until each of `hosts` has the file verified and on disk. They are all of them, or the first.
    fn fetch(&self, payload: &Payload, peers: bool, hosts: &[Host]) -> Result<Fetch> {
        let row = payload.row(if hosts.len() == self.hosts.len() { &[] } else { &["first"] });
        self.lab.write_spec(&self.spec.clone().merge(json!({"downloads": {"peers": peers, "files": [row]}})))?;
        self.lab.hub().run(&["sync"])?;
        let (before, began) = (cpu_ticks()?, std::time::Instant::now());
        self.lab.apply_command().args(["--detach", "--allow=removal"]).run()?;
        wait_until("every node to have the file", PATIENCE, || Ok(hosts.iter().all(|host| payload.on(host).exists())))
            .inspect_err(|_| self.lab.print_logs())?;
        let (seconds, after) = (round(began.elapsed().as_secs_f64()), cpu_ticks()?);
        Ok(Fetch { seconds, cpu_percent: (100.0 * (after.0 - before.0) / (after.1 - before.1)).round() })
    }

    /// One node has the file before the rest ask for it.
    fn seeded(&self, name: &str, bytes: u64, corrupt: bool) -> Result<Fetch> {
        let (payload, (first, rest)) = (Payload::noise(name, bytes)?, self.hosts.split_at(1));
        self.fetch(&payload, true, first)?;
        let seed = first.first().context("no hosts")?;
        wait_until("the first node to have staged it", PATIENCE, || {
            Ok(std::os::unix::fs::MetadataExt::nlink(&payload.on(seed).metadata()?) > 1)
        })?;
        if corrupt {
            payload.corrupt_on(seed)?;
        }
        let fetch = self.fetch(&payload, true, &self.hosts)?;
        let right = fs::read(Mirror::own_file(name)?)?;
        for host in rest {
            ensure!(fs::read(payload.on(host))? == right, "{} took other bytes", host.name);
        }
        let noticed = format!("could not get {} from {}: \"its SHA-256", payload.digest.short(), seed.name);
        ensure!(!corrupt || self.lab.controller_log().contains(&noticed), "no node was sent to the corrupt peer");
        Ok(fetch)
    }
}

/// The machine's busy time, and all its time.
fn cpu_ticks() -> Result<(f64, f64)> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(8).map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    // The fourth and fifth are idling and waiting for the disk.
    let (all, idle): (f64, f64) = (ticks.iter().sum(), ticks.iter().skip(3).take(2).sum());
    Ok((all - idle, all))
}
