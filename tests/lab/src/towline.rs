//! Towline on the lab: the real packages, driven only through their command lines.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{CLUSTER, Host, Lab, Run, Spec, command::command, files, hub, hub::daemon::Daemon, in_parallel, paths};

const CONTROLLER: Daemon = Daemon("controller");
const AGENT_PACKAGE: &str = "towline-agent.deb";

impl Lab {
    /// Puts `towline` on the hub's PATH and the agent's package on the share, unless they are there.
    pub fn unpack_packages(&self) -> Result<()> {
        let agent = paths::share().join(AGENT_PACKAGE);
        if !agent.exists() {
            let tree = paths::hub().join(".package");
            command!("dpkg-deb", "--extract", self.package("towline")?, tree).run()?;
            files::link(tree.join("usr/bin/towline"), paths::share().join("bin/towline"))?;
            files::link(self.package("towline-agent")?, agent)?;
        }
        Ok(())
    }

    /// The one that was built last.
    fn package(&self, name: &str) -> Result<PathBuf> {
        let (prefix, suffix) = (format!("{name}_"), format!("_{}.deb", self.parts.arch));
        let packages = files::list(paths::dist())
            .into_iter()
            .filter(|path| files::name(path).starts_with(&prefix) && files::name(path).ends_with(&suffix));
        packages
            .max_by_key(|path| path.metadata().and_then(|it| it.modified()).ok())
            .with_context(|| format!("no {prefix}*{suffix} in {}; run `make packages`", paths::dist().display()))
    }

    /// Starts the controller on the data that it had, if any, and waits until it listens.
    pub fn start_controller(&self) -> Result<()> {
        self.unpack_packages()?;
        let mut serve = self.hub().command("towline");
        serve.args(["serve", "--data-dir"]).arg(paths::controller_data());
        serve.args(["--listen", &format!("{}:7443", hub::ADDRESS)]);
        CONTROLLER.start(serve, |printed| printed.contains("listening"))
    }

    pub fn stop_controller(&self) -> Result<()> {
        CONTROLLER.end(Signal::SIGTERM)
    }

    pub fn kill_controller(&self) -> Result<()> {
        CONTROLLER.end(Signal::SIGKILL)
    }

    pub fn controller_pid(&self) -> Option<i32> {
        CONTROLLER.pid()
    }

    /// What every run of the controller has printed.
    pub fn controller_log(&self) -> String {
        CONTROLLER.log()
    }

    pub fn towline(&self, arguments: &[&str]) -> Result<String> {
        self.hub().command("towline").args(arguments).run()
    }

    /// Needs [`Self::start_controller`] or [`Self::unpack_packages`] to have run.
    pub fn install_agent(&self, host: &Host) -> Result<()> {
        host.run(&["dpkg", "-i", &format!("/share/{AGENT_PACKAGE}")]).map(drop)
    }

    pub fn token(&self, node: &str) -> Result<String> {
        self.towline(&["token", "create", "--cluster", CLUSTER, "--node", node])
    }

    pub fn join(&self, host: &Host, token: &str) -> Result<()> {
        host.command("towline-agent").args(["join", "-"]).feed(token).map(drop)
    }

    /// Installs the agent on each host and joins it under its own name, side by side.
    pub fn enrol(&self, hosts: &[Host]) -> Result<()> {
        let enrol = |host: &Host| {
            self.install_agent(host)?;
            self.join(host, &self.token(&host.name)?)
        };
        in_parallel(hosts, enrol).map(drop)
    }

    /// A spec with the lab's needs and no nodes.
    pub fn spec(&self) -> Result<Spec> {
        Spec::new(&self.parts)
    }

    pub fn write_spec(&self, spec: &Spec) -> Result<()> {
        files::write(paths::hub().join("cluster.yaml"), spec.to_yaml())
    }

    /// `towline apply -f cluster.yaml --yes`, for more flags or for a run that should fail.
    pub fn apply_command(&self) -> Command {
        let mut command = self.hub().command("towline");
        command.args(["apply", "-f", "cluster.yaml", "--yes"]);
        command
    }

    /// Writes the spec, applies it and sets kubectl up. Returns the progress lines.
    pub fn apply(&self, spec: &Spec) -> Result<String> {
        self.write_spec(spec)?;
        let progress = self.apply_command().args(["--timeout", "3m"]).run()?;
        self.fetch_kubeconfig()?;
        Ok(progress)
    }

    /// From an empty lab to a cluster: boots the spec's nodes, enrols them and applies it.
    pub fn install(&self, spec: &Spec) -> Result<Vec<Host>> {
        let nodes = spec.0["nodes"].as_object().into_iter().flatten();
        let hosts = self.boot(&nodes.map(|(name, _)| name.as_str()).collect::<Vec<_>>())?;
        self.start_controller()?;
        self.enrol(&hosts)?;
        self.apply(spec)?;
        Ok(hosts)
    }

    pub fn fetch_kubeconfig(&self) -> Result<()> {
        self.set_kubeconfig(&self.towline(&["kubeconfig"])?)
    }

    pub fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.towline(&["status", "-o", "json"])?)?)
    }
}
