//! An installed cluster, as its operator sees it: a spec, and the CLI.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_lab::{Host, Lab, Run, Spec, wait_for};
use towline_plan::{
    Version,
    view::{NodeStatus, Preview, RolloutPhase, Status},
};

pub const PATIENCE: Duration = Duration::from_secs(300);

pub struct Cluster {
    pub lab: Lab,
    pub hosts: Vec<Host>,
    /// The last one that was applied with success.
    spec: Spec,
}

impl Cluster {
    pub fn install(lab: Lab, spec: Spec) -> Result<Self> {
        let hosts = lab.install(&spec).inspect_err(|_| lab.print_logs())?;
        Ok(Self { lab, hosts, spec })
    }

    /// For a cluster that is already there.
    pub fn of(lab: Lab, hosts: Vec<Host>, spec: Spec) -> Self {
        Self { lab, hosts, spec }
    }

    /// For a spec that reaches the cluster by another command than `apply`.
    pub fn expect(&mut self, spec: Spec) {
        self.spec = spec;
    }

    pub fn spec(&self) -> Spec {
        self.spec.clone()
    }

    /// The spec with the cheapest change that restarts something: dnsmasq, on these nodes. Use each `mark` once.
    pub fn spec_restarting(&self, nodes: &[&str], mark: &str) -> Spec {
        let change = json!({"components": {"dnsmasq": {"env": {"MARK": mark}}}});
        nodes.iter().fold(self.spec(), |spec, &node| spec.merge(json!({"nodes": {node: change}})))
    }

    pub fn towline(&self, arguments: &str) -> Result<String> {
        self.lab.towline(&Vec::from_iter(arguments.split_whitespace()))
    }

    /// All that a command prints, which must fail.
    pub fn towline_fails(&self, arguments: &str) -> Result<String> {
        let outcome = self.lab.hub().command("towline").args(arguments.split_whitespace()).outcome("")?;
        let printed = outcome.stdout + &outcome.stderr;
        ensure!(outcome.status == 1, "`towline {arguments}` exited with {}, not 1:\n{printed}", outcome.status);
        Ok(printed)
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.lab.kubectl(&Vec::from_iter(arguments.split_whitespace()))
    }

    pub fn plan(&self, spec: &Spec, flags: &str) -> Result<String> {
        self.lab.write_spec(spec)?;
        self.towline(&format!("plan -f cluster.yaml {flags}"))
    }

    pub fn preview(&self, spec: &Spec) -> Result<Preview> {
        Ok(serde_json::from_str(&self.plan(spec, "-o json")?)?)
    }

    pub fn apply(&mut self, spec: &Spec, flags: &str) -> Result<String> {
        let printed = self.towline(&self.apply_arguments(spec, flags)?)?;
        self.spec = spec.clone();
        Ok(printed)
    }

    pub fn apply_fails(&self, spec: &Spec, flags: &str) -> Result<String> {
        self.towline_fails(&self.apply_arguments(spec, flags)?)
    }

    fn apply_arguments(&self, spec: &Spec, flags: &str) -> Result<String> {
        self.lab.write_spec(spec)?;
        Ok(format!("apply -f cluster.yaml --yes --timeout {}s {flags}", PATIENCE.as_secs()))
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_value(self.lab.status()?)?)
    }

    /// Waits until `find` finds something in the status. A time-out shows where the cluster stands.
    pub fn wait_to_find<T>(&self, what: &str, find: impl Fn(&Status) -> Option<T>) -> Result<T> {
        wait_for(what, PATIENCE, || find(&self.status()?).context("it did not happen")).with_context(|| self.describe())
    }

    pub fn wait(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Result<()> {
        self.wait_to_find(what, |status| holds(status).then_some(()))
    }

    pub fn wait_for_node(&self, name: &str, what: &str, holds: impl Fn(&NodeStatus) -> bool) -> Result<()> {
        self.wait(&format!("{name} {what}"), |status| status.nodes.iter().any(|it| *it.name == *name && holds(it)))
    }

    /// Waits until the rollout stops moving, which must be in this phase.
    pub fn comes_to(&self, phase: RolloutPhase) -> Result<()> {
        let found = self.wait_to_find(&format!("the rollout to be {phase:?}"), |status| {
            Some(status.phase).filter(|&it| !is_moving(it))
        })?;
        ensure!(found == phase, "the rollout is {found:?}, not {phase:?}:\n{}", self.describe());
        Ok(())
    }

    /// Every node that has these steps runs this version of them.
    pub fn runs(&self, steps: &[&str], version: Version) -> Result<()> {
        let status = self.status()?;
        for &step in steps {
            let nodes = status.nodes.iter().filter(|node| node.steps.contains_key(step));
            let found: Vec<_> = nodes.map(|node| (&node.name, version_of(node, step))).collect();
            let all_match = !found.is_empty() && found.iter().all(|(_, it)| *it == Some(version));
            ensure!(all_match, "{step} should be at {version}, and is at {found:?}");
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        let shown = ["status", "rollout status"].map(|it| self.towline(it).unwrap_or_else(|error| error.to_string()));
        shown.join("\n\n")
    }
}

pub fn is_moving(phase: RolloutPhase) -> bool {
    matches!(phase, RolloutPhase::Running | RolloutPhase::Settling | RolloutPhase::RollingBack)
}

pub fn version_of(node: &NodeStatus, step: &str) -> Option<Version> {
    node.steps.get(step)?.version.as_ref()?.parse().ok()
}

pub fn is_in_state(node: &NodeStatus, step: &str, state: &str) -> bool {
    node.steps.get(step).is_some_and(|it| it.state == state)
}

pub fn waits_because(node: &NodeStatus, words: &str) -> bool {
    node.waiting.iter().any(|it| it.blocker.reason.contains(words))
}
