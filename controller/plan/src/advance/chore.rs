//! Turns that run a plan's chore. They are granted like any other, once the node's steps are as the plan wants them.

use std::collections::BTreeSet;

use towline_proto::{StepState, Task, TaskReport, TaskState, Tier};

use super::{Blocker, Engine, State, Turn, Urgency, budget::Budget, install::disconnected, node::Node, turn::end};
use crate::{Cost, transition::holds_data};

/// What a failure names in place of a step, and an agent among its capabilities.
const TASK: &str = "task";

impl Node<'_> {
    /// The quorums that lose a member while its chore has the whole host.
    pub fn stakes(&self) -> BTreeSet<Tier> {
        let takes_host = self.chore.is_some_and(|it| it.tier == Tier::Node && it.cost > Cost::Nothing);
        self.steps.values().filter(|_| takes_host).map(|step| step.tier()).filter(|&tier| holds_data(tier)).collect()
    }
}

impl Turn {
    /// Whether it counts against that tier's budget.
    pub fn spends(&self, tier: Tier) -> bool {
        self.cost > Cost::Nothing && (self.tier == tier || self.chore.iter().any(|stakes| stakes.contains(&tier)))
    }
}

impl<'a> Engine<'a> {
    pub(super) fn owe_chore(&self, node: &mut Node<'a>) {
        let has_steps = || node.steps.keys().all(|step| node.assigned.assignment.steps.contains_key(step));
        let owed = self.plan.header.chore_of(node.name, self.observed);
        node.chore = owed.filter(|_| node.changes.is_empty() && has_steps());
    }

    pub(super) fn admit_chore(&mut self, nodes: &[Node], node: &Node) -> Result<(), Blocker> {
        if node.chore.is_some() {
            self.agent_can(node.name, TASK)?;
        }
        self.spare(nodes, node, &node.stakes())
    }

    /// Whether each of these quorums can do without the node.
    pub(super) fn spare(&mut self, nodes: &[Node], node: &Node, stakes: &BTreeSet<Tier>) -> Result<(), Blocker> {
        // All are asked at once, or the first answer could be stale by the last.
        let budgets: Vec<_> = stakes.iter().map(|&tier| Budget::new(self, nodes, tier, true)).collect();
        budgets.iter().try_for_each(|budget| budget.allows(node, Cost::Restart))
    }

    /// A command can take any time, so a member of a quorum gets its reboot apart, once it can still be spared.
    pub(super) fn give_task(&self, node: &mut Node) {
        let task = self.plan.header.chore.as_ref().map(|chore| chore.task.clone());
        let task =
            task.map(|it| Task { reboot: it.reboot && (it.command.is_empty() || node.stakes().is_empty()), ..it });
        let assigned = node.assigned.to_mut();
        (assigned.assignment.task, assigned.chore) = (task, self.plan.header.number);
    }

    fn give_reboot(&mut self, node: &mut Node, turn: &Turn, done: &Task) -> Blocker {
        if let Some(reason) = node.hold() {
            return Urgency::Stalled.because(format!("its reboot waits, since it is on hold: {reason}"));
        }
        self.spare(&[], node, &turn.chore.clone().unwrap_or_default()).err().unwrap_or_else(|| {
            let reboot = Task { id: format!("{}-reboot", done.id), command: Vec::new(), reboot: true };
            node.assigned.to_mut().assignment.task = Some(reboot);
            Urgency::Working.because("rebooting")
        })
    }

    pub(super) fn await_task(&mut self, node: &mut Node, turn: Turn) {
        // The host may go down at any moment, so as with a restart, a quorum's grant outlasts a skip.
        let in_quorum = [Tier::Etcd, Tier::ApiServer].into_iter().any(|tier| turn.spends(tier));
        let task = node.assigned.assignment.task.clone().filter(|_| in_quorum || !self.skips(node));
        let Some(task) = task else { return end(node) };
        let Some(report) = node.report else {
            let away = Urgency::Working.because("its agent is away, as in a reboot").next("see the host's console");
            return self.wait(node.target(), if task.reboot { away } else { disconnected() });
        };
        let answer = report.task.clone().filter(|it| it.id == task.id).unwrap_or_default();
        let trouble = answer.trouble.clone().unwrap_or_default();
        let owes_reboot = !task.reboot && self.plan.header.chore.as_ref().is_some_and(|it| it.task.reboot);
        let blocker = match answer.state() {
            TaskState::Done if owes_reboot && !self.is_called_off(node, &turn) => self.give_reboot(node, &turn, &task),
            TaskState::Failed => return self.fail_task(node, turn, trouble.error, trouble.log),
            TaskState::Done => match self.recovery(node, &answer) {
                Some(blocker) if !self.is_called_off(node, &turn) => blocker,
                _ => return self.leave(node, turn),
            },
            TaskState::Blocked => Urgency::Stalled.because(trouble.error),
            TaskState::Rebooting => Urgency::Working.because("rebooting"),
            TaskState::Running | TaskState::Unspecified => Urgency::Working.because("running the command"),
        };
        self.wait(node.target(), blocker);
    }

    /// What is still missing of a node whose task is done.
    fn recovery(&self, node: &Node, answer: &TaskReport) -> Option<Blocker> {
        let ails = |step: &&String| !matches!(node.state(step), StepState::Healthy | StepState::Reverted);
        let next = format!("mend it, or go on without it: `towline rollout skip {}`", node.name);
        if let Some(step) = node.assigned.assignment.steps.keys().find(ails) {
            return Some(Urgency::Working.because(format!("waiting for {step} to be healthy")).next(next));
        }
        // A Node is still Ready from before a short reboot, until its kubelet says otherwise.
        let is_back = self.observed.kube_node(node.name).is_some_and(|it| it.ready && it.boot_id == answer.boot_id);
        let rebooted = node.assigned.assignment.task.as_ref().is_some_and(|task| task.reboot);
        (rebooted && node.has_pods() && !is_back)
            .then(|| Urgency::Working.because("waiting for Kubernetes to find it Ready after its reboot").next(next))
    }

    fn fail_task(&mut self, node: &mut Node, turn: Turn, error: String, log: String) {
        // It will not run again, so this failure must not hide behind the first.
        if let State::Halted { failure, .. } = &mut self.rollout.state {
            failure.error += &format!("; and on {}: {error}", node.name);
        }
        self.fail(node, turn, TASK, error, log);
    }
}
