//! A first start that has failed is tried again when the operator says so. Until then the agent only watches it.

use towline_proto::StepState;

use super::{Action, Observed};

impl Observed {
    /// New attempts for the steps that failed without ever having run. They hold no budget.
    pub fn retry_first_starts(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        for (name, report) in &self.reports {
            let mut failed = report
                .steps
                .iter()
                .filter(|(_, it)| it.state() == StepState::Failed && it.running.is_empty())
                .peekable();
            let Some(mut assigned) = failed.peek().and(self.assigned.get(name)).cloned() else { continue };
            let order = assigned.assignment.order.get_or_insert_default();
            order.sequence = order.sequence.saturating_add(1);
            for (step, _) in failed {
                if let Some(slot) = assigned.assignment.steps.get_mut(step) {
                    (slot.attempt, slot.restart) = (order.sequence, true);
                }
            }
            actions.push(Action::Assign(name.clone(), assigned));
        }
        actions
    }
}
