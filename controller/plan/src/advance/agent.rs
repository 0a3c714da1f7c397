//! Agents of other releases than the controller's. A node is given no step that its agent is known not to understand,
//! and while it has a new agent coming, no step but that.

use towline_proto::{AGENT_COPY, Hello, SealedStep, Step, Tier, resource::Kind};

use super::{Blocker, Engine, Urgency, install::disconnected, node::Node};
use crate::render::AGENT;

/// What an agent said of itself in its last hello.
#[derive(Debug, Clone, PartialEq)]
pub struct Agent {
    pub version: String,
    /// The kinds of resource that this release has, and the agent does not.
    lacks: Vec<&'static str>,
}

impl Agent {
    pub fn new(hello: &Hello) -> Self {
        let lacks = Kind::ON_NODES.into_iter().filter(|&kind| hello.capabilities.iter().all(|it| it != kind));
        Self {
            version: hello.version.chars().filter(char::is_ascii_graphic).take(40).collect(),
            lacks: lacks.collect(),
        }
    }

    /// Why it cannot run this step, if it cannot.
    pub fn lack(&self, step: &Step) -> Option<String> {
        if !self.manages_itself() && step.unit().is_some_and(|unit| unit.text.contains(AGENT_COPY)) {
            return Some(format!(
                "agent {} does not make {AGENT_COPY}, which the step {} runs",
                self.version, step.name
            ));
        }
        let kind = self.lacks.iter().find(|&&lacked| step.kinds().any(|kind| kind.identity().0 == lacked))?;
        Some(format!("agent {} does not understand the `{kind}` resource of the step {}", self.version, step.name))
    }

    /// How to get one that can.
    pub fn remedy(&self) -> &'static str {
        if self.manages_itself() {
            "set downloads.versions.agent to the controller's release, or upgrade the towline-agent package there"
        } else {
            "upgrade the towline-agent package there"
        }
    }

    /// Whether it can replace itself, and keeps a copy of itself for other units.
    fn manages_itself(&self) -> bool {
        !self.lacks.contains(&"agent")
    }
}

impl Node<'_> {
    /// Whether the plan names an agent that the node does not run yet.
    pub fn awaits_agent(&self) -> bool {
        self.steps.get(AGENT).filter(|step| step.release.is_some()).is_some_and(|step| {
            let confirmed = self.assigned.confirmed && self.assigned.digest(AGENT) == Some(step.digest());
            !confirmed && self.running(AGENT) != Some(step.digest())
        })
    }

    /// What to say while its agent is not connected.
    pub fn absence(&self) -> Blocker {
        let turn = self.assigned.turn.as_ref().filter(|turn| turn.tier == Tier::Agent);
        let Some(step) = turn.and(self.steps.get(AGENT)) else { return disconnected() };
        let reason =
            format!("restarting; the previous agent returns unless the new one connects in {} s", step.timeout);
        Blocker { urgency: Urgency::Working, reason, ..disconnected() }.of(AGENT)
    }
}

impl Engine<'_> {
    pub(super) fn agent_allows(&self, node: &Node, step: &SealedStep) -> Result<(), Blocker> {
        if step.tier() != Tier::Agent && node.awaits_agent() {
            return Err(Urgency::Queued.because("its agent changes first"));
        }
        let Some(agent) = self.observed.agents.get(node.name) else { return Ok(()) };
        agent.lack(step).map_or(Ok(()), |lack| Err(Urgency::Fatal.because(lack).of(&step.name).next(agent.remedy())))
    }

    /// Whether a node's agent knows an order that is no step.
    pub(super) fn agent_can(&self, node: &towline_proto::NodeName, order: &str) -> Result<(), Blocker> {
        let Some(agent) = self.observed.agents.get(node).filter(|it| it.lacks.contains(&order)) else { return Ok(()) };
        let lack = format!("agent {} does not understand the `{order}` order", agent.version);
        Err(Urgency::Fatal.because(lack).next(agent.remedy()))
    }

    /// Whether to have a node stage a step. If it never could, this says why.
    pub(super) fn may_stage(&mut self, node: &Node, step: &SealedStep) -> bool {
        let Err(blocker) = self.agent_allows(node, step) else { return true };
        if blocker.urgency == Urgency::Fatal && !self.skips(node) {
            self.wait(node.target(), blocker);
        }
        false
    }
}
