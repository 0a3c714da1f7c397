//! A task that one pass has some nodes run, each in a turn of its own.
//!
//! It belongs to that plan's header and to no step, so no later plan, rollback or newly rendered node inherits it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_proto::{Digest, NodeName, Task, Tier};

use crate::{Cost, Header, Ledger, advance::Observed};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chore {
    pub task: Task,
    /// Whose budget a turn spends. One that disrupts a whole node also spends etcd's and the API servers'.
    pub tier: Tier,
    pub cost: Cost,
    /// Each with its agent's key, so that a host which takes over the name is left alone.
    nodes: BTreeMap<NodeName, Digest>,
}

impl Chore {
    pub fn new(task: Task, tier: Tier, cost: Cost, nodes: impl IntoIterator<Item = NodeName>, ledger: &Ledger) -> Self {
        let nodes = nodes.into_iter().filter_map(|name| ledger.nodes.get(&name).map(|it| (name, it.key)));
        Self { task, tier, cost, nodes: nodes.collect() }
    }
}

impl Header {
    /// The plan's chore, until the plan is complete. A node that was skipped does not catch up on it.
    pub fn open_chore(&self, observed: &Observed) -> Option<&Chore> {
        self.chore.as_ref().filter(|_| observed.rollout.last_good != Some(self.number))
    }

    /// The chore, if that node has yet to be given it.
    pub fn chore_of(&self, node: &NodeName, observed: &Observed) -> Option<&Chore> {
        let (chore, enrolled) = (self.open_chore(observed)?, observed.ledger.nodes.get(node)?);
        let is_given = observed.assigned.get(node).is_some_and(|it| it.chore == self.number);
        (chore.nodes.get(node) == Some(&enrolled.key) && !is_given).then_some(chore)
    }
}
