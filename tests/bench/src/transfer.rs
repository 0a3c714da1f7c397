//! One node fetches, verifies and installs a large file, against `curl | tee | openssl dgst` and `sync`.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_lab::{
    Host, Lab, Mirror, Payload, Run, Spec, Stopwatch,
    hub::{self, daemon::Daemon},
    paths, wait_until,
};

use crate::{
    compare::{median, round},
    idle::{agent_status, megabytes},
};

const PATIENCE: Duration = Duration::from_secs(600);
const SMALL_MEGABYTES: u64 = 10;
const PORT: u16 = 8443;

struct Site {
    lab: Lab,
    spec: Spec,
    host: Host,
}

struct Transfer {
    seconds: f64,
    agent_megabytes: f64,
    controller_megabytes: f64,
}

pub fn run(size: u64, runs: usize) -> Result<Value> {
    println!("\ntransfer: {size} MB");
    let clock = Stopwatch::start();
    let site = clock.step("install one node", Site::install)?;
    let file = |name: &str, size| Payload::noise(name, size * 1_000_000);
    let small = clock.step("a small file", || site.by_towline(&file("small", SMALL_MEGABYTES)?))?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for run in 1..=runs {
        let payload = clock.step("make a large file", || file(&format!("large-{run}"), size))?;
        ours.push(clock.step("Towline, and the controller's download before it", || site.by_towline(&payload))?);
        theirs.push(clock.step("curl, tee, openssl and sync", || site.by_curl(&payload))?);
    }
    let times: Vec<_> = ours.iter().map(|it| it.seconds).collect();
    let (towline, curl) = median(&times).zip(median(&theirs)).context("no run")?;
    let peak =
        |of: fn(&Transfer) -> f64| json!({"small": of(&small), "large": ours.iter().map(of).fold(0.0, f64::max)});
    Ok(json!({
        "benchmark": "transfer",
        "megabytes": {"small": SMALL_MEGABYTES, "large": size},
        "towline_seconds": towline,
        "towline_runs": times,
        "curl_seconds": curl,
        "curl_runs": theirs,
        "speedup": round(curl / towline),
        "agent_peak_rss_mb": peak(|it| it.agent_megabytes),
        "controller_peak_rss_mb": peak(|it| it.controller_megabytes),
    }))
}

impl Site {
    fn install() -> Result<Self> {
        let lab = Lab::fresh()?;
        let spec = lab.spec()?.node("cp1", &["etcd", "kube_control_plane", "kube_node"]);
        let host = lab.install(&spec)?.pop().context("no host")?;

        let [key, certificate] = [paths::hub().join("server.key"), paths::share().join("server.crt")];
        let mut request = lab.hub().command("openssl");
        request.args([
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=hub",
        ]);
        request.args(["-addext", &format!("subjectAltName=IP:{}", hub::ADDRESS)]);
        request.arg("-keyout").arg(&key).arg("-out").arg(&certificate).run()?;
        let mut server = lab.hub().command("openssl");
        server.args(["s_server", "-WWW", "-quiet", "-accept", &format!("{}:{PORT}", hub::ADDRESS)]);
        server.arg("-key").arg(key).arg("-cert").arg(certificate);
        server.current_dir(Mirror::own_file("any")?.parent().context("no directory")?);
        Daemon("tls-server").start(server, |_| hub::listens(PORT))?;
        Ok(Self { lab, spec, host })
    }

    /// One hop, like curl's: the agent is stopped until the controller has the file, and the clock starts with it.
    fn by_towline(&self, payload: &Payload) -> Result<Transfer> {
        let Self { lab, spec, host } = self;
        let controller = format!("/proc/{}", Daemon("controller").pid().context("the controller has exited")?);
        // Forgets the peak so far.
        fs::write(format!("{controller}/clear_refs"), "5")?;
        host.sh("systemctl stop towline-agent")?;
        lab.write_spec(&spec.clone().merge(json!({"downloads": {"files": [payload.row(&[])]}})))?;
        lab.apply_command().args(["--detach", "--allow=removal"]).run()?;
        wait_until("the controller to have the file", PATIENCE, || Ok(payload.on_controller().exists()))?;
        lab.hub().run(&["sync"])?;

        let began = Instant::now();
        host.sh("systemctl start towline-agent")?;
        wait_until("the file to be placed", PATIENCE, || Ok(payload.placed_on(host).exists()))
            .inspect_err(|_| lab.print_logs())?;
        let seconds = round(began.elapsed().as_secs_f64());
        lab.apply_command().args(["--timeout", "3m"]).run()?;
        Ok(Transfer {
            seconds,
            agent_megabytes: round(megabytes("VmHWM:", &agent_status(host)?)?),
            controller_megabytes: round(megabytes("VmHWM:", &fs::read_to_string(format!("{controller}/status"))?)?),
        })
    }

    fn by_curl(&self, payload: &Payload) -> Result<f64> {
        self.lab.hub().run(&["sync"])?;
        let (began, url) = (Instant::now(), format!("https://{}:{PORT}/{}", hub::ADDRESS, payload.name));
        let script =
            format!("curl -sS --cacert /share/server.crt {url} | tee /srv/curl | openssl dgst -sha256; sync /srv/curl");
        let printed = self.host.sh(&script)?;
        let seconds = round(began.elapsed().as_secs_f64());
        ensure!(printed.contains(&payload.digest.to_string()), "curl got other bytes: {printed}");
        self.host.sh("rm /srv/curl")?;
        Ok(seconds)
    }
}
