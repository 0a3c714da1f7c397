//! The passes that a change of the spec takes, before they are rendered.

use std::ops::RangeInclusive;

use towline_proto::Tier;

use super::{assigned, scope::ALL_TIERS};
use crate::{
    Inputs, Ledger, Lock, Plan,
    advance::{Observed, Plans},
    ledger::Amendment,
    render,
};

/// One pass of an operation.
pub struct Stage {
    pub title: String,
    pub inputs: Inputs,
    pub amendments: Vec<Amendment>,
    pub chore: Option<crate::Chore>,
    /// The steps of other tiers stay as the pass before left them.
    pub tiers: RangeInclusive<Tier>,
}

impl Stage {
    pub fn new(title: impl Into<String>, inputs: Inputs) -> Self {
        Self { title: title.into(), inputs, amendments: Vec::new(), chore: None, tiers: ALL_TIERS }
    }

    pub fn amending(mut self, amendment: Amendment) -> Self {
        self.amendments.push(amendment);
        self
    }
}

/// One, or several where the change includes a one-way step.
pub fn stages(
    inputs: Inputs,
    title: &str,
    current: Option<&Plans>,
    observed: &Observed,
    ledger: &Ledger,
) -> Vec<Stage> {
    let (target, mut stages) = (&inputs.lock, Vec::new());
    let floor = |tier| ledger.floors.get(&tier).map(|floor| floor.minor);
    let mut title = title.to_owned();
    let before = current.map(|plans| assigned(&plans.active, observed));
    let agent_title = target.agent.map_or("the package's agent".into(), |version| format!("agent {version}"));
    let agent_pass = before.as_ref().and_then(|before| agent_pass(target, before, observed));
    if let Some(now) = current.map(|plans| &plans.active.inputs.lock) {
        let pinned = |lock: Lock| lock.pinned(&inputs.spec, [target, now]);
        if agent_pass == Some(AgentPass::First) {
            stages.push((
                agent_title.clone(),
                pinned(Lock { agent: target.agent, ..now.clone() }),
                Tier::Agent..=Tier::Agent,
            ));
        }
        if floor(Tier::Etcd).is_some_and(|floor| target.etcd.minor > floor) {
            stages.push((
                format!("etcd {}", target.etcd),
                pinned(Lock { etcd: target.etcd, ..now.clone() }),
                Tier::Etcd..=Tier::Etcd,
            ));
        }
        if let Some(old) = floor(Tier::ApiServer).filter(|&floor| target.api_minor() > floor) {
            let (version, raised) = (target.control_plane, pinned(Lock { nodes: now.nodes, ..target.clone() }));
            let emulating = Lock { emulated: Some(old), ..raised.clone() };
            stages.push((
                format!("control plane {version}, behaving as 1.{old}"),
                emulating,
                Tier::Etcd..=Tier::Controllers,
            ));
            stages.push((
                format!("control plane behaves as 1.{}", version.minor),
                raised,
                Tier::Etcd..=Tier::Controllers,
            ));
            title = format!("nodes {}", target.nodes);
        }
    }
    if agent_pass == Some(AgentPass::Last) {
        stages.push((std::mem::replace(&mut title, agent_title), target.clone(), Tier::Etcd..=Tier::Cluster));
    }
    stages.push((title, target.clone(), ALL_TIERS));
    let stage = |(title, lock, tiers)| Stage { tiers, ..Stage::new(title, Inputs { lock, ..inputs.clone() }) };
    stages.into_iter().map(stage).collect()
}

/// Every other pass should meet the newer of the two agents, which understands more.
#[derive(Clone, Copy, PartialEq)]
enum AgentPass {
    First,
    Last,
}

/// `None` where no started node gets another version.
fn agent_pass(target: &Lock, before: &Plan, observed: &Observed) -> Option<AgentPass> {
    let started = before.nodes().filter(|(name, _)| observed.assigned.get(*name).is_some_and(|it| it.is_started()));
    let replaced = started.filter_map(|(name, steps)| {
        let named = steps.get(render::AGENT).and_then(|step| step.release.as_ref()?.version.parse().ok());
        (named != target.agent).then(|| named.or_else(|| observed.agents.get(name)?.version.parse().ok()))
    });
    let oldest = replaced.min()?;
    Some(if target.agent.is_some() && oldest <= target.agent { AgentPass::First } else { AgentPass::Last })
}
