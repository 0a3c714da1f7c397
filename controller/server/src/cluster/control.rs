//! What an operator can tell a rollout. Each order works from every state.

use std::sync::Arc;

use anyhow::Result;
use towline_plan::advance::{Action, Freeze, State as RunState};
use towline_proto::control_request::Order;

use super::{Cluster, freeze::thaw};
use crate::refusal::invalid;

impl Cluster {
    pub async fn control(self: &Arc<Self>, order: Order) -> Result<()> {
        let mut state = self.state.lock().await;
        let Some(plans) = &state.plans else {
            return Err(invalid("no spec has been applied yet; run `towline apply`"));
        };
        let (mut rollout, mut actions) = (state.observed.rollout.clone(), Vec::new());
        match order {
            Order::Pause(_) => match &mut rollout.state {
                RunState::Running => rollout.state = RunState::Paused,
                RunState::Halted { undo, .. } => *undo = false,
                RunState::Paused | RunState::Aborted => {}
            },
            Order::Resume(_) if rollout.is_frozen() => {
                return Err(invalid("the cluster is frozen; see `towline status`"));
            }
            Order::Resume(_) => rollout.state = RunState::Running,
            Order::Abort(_) => rollout.state = RunState::Aborted,
            Order::Skip(name) => {
                let ledger = &state.observed.ledger;
                let mut nodes = ledger.fleet(plans.active.spec()).into_iter().chain(ledger.turnover.leaving.keys());
                let node = nodes.find(|node| ***node == name);
                let node = node.ok_or_else(|| invalid(format!("cluster {} has no node {name:?}", self.name)))?;
                // Also the way out where one node's word has frozen the cluster.
                rollout.ahead.remove(node);
                rollout.skipped.insert(node.clone());
            }
            Order::Thaw(_) => actions = thaw(&state, &mut rollout)?,
            Order::MoveTo(destination) => rollout.freeze = Some(Freeze::Moved(destination)),
        }
        actions.push(Action::Rollout(rollout));
        self.act(&mut state, actions)?;
        self.send_on(&state, state.observed.ledger.nodes.keys());
        state.fleet_changed = true;
        self.retry(&mut state)
    }
}
