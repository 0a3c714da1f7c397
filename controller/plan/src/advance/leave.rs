//! The last order that a node gets: to undo all that Towline did there.

use towline_proto::{Assignment, Leave, NodeName, Order};

use super::{Action, Assigned, Blocker, Decision, Engine, Urgency, install::disconnected};

impl Engine<'_> {
    /// In a reset nothing is converged: every node leaves, and then the plan is complete.
    pub(super) fn dissolve(mut self) -> Decision {
        let done = self.see_off();
        self.conclude(&[], done);
        self.finish(Vec::new())
    }

    /// Has a host cleaned, and says why it is not yet. Its key must be revoked only afterwards, or it could not answer.
    /// The node must be none of this pass's `nodes`, since this writes its assignment.
    pub(super) fn clean_host(&mut self, name: &NodeName) -> Result<(), Blocker> {
        let report = self.observed.reports.get(name).ok_or_else(disconnected)?;
        let stored = self.observed.assigned.get(name).cloned().unwrap_or_default();
        if stored.assignment.leave.is_some() {
            match report.departure.clone().unwrap_or_default() {
                it if it.done => return Ok(()),
                it => it.trouble.map_or(Ok(()), |it| {
                    Err(Urgency::Stalled.because(it.error).next("the agent keeps trying; remove the cause"))
                })?,
            }
        } else {
            self.agent_can(name, "leave")?;
            let sequence = stored.assignment.order.map_or(0, |order| order.sequence).saturating_add(1);
            let order = Some(Order { epoch: self.observed.rollout.epoch, sequence });
            let assignment = Assignment { order, leave: Some(Leave {}), ..Assignment::default() };
            self.decision.actions.push(Action::Assign(name.clone(), Assigned { assignment, turn: None, ..stored }));
        }
        Err(Urgency::Working.because("cleaning the host"))
    }
}
