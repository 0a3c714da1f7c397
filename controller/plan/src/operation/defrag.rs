//! `towline etcd defrag`: each member in its turn, and then the alarm that a full one has raised.

use serde::{Deserialize, Serialize};
use towline_proto::{Task, Tier};

use super::{Situation, Stage};
use crate::{
    Chore, Cost,
    render::restore,
    spec::{Fault, KeyPath},
    view::Alarm,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Defragmentation {
    /// Tells this order's tasks from every other's.
    pub id: String,
}

impl Defragmentation {
    pub(super) fn stages(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        let (observed, ledger, last) = (at.observed, &at.observed.ledger, &at.current.last().header);
        let Some(etcd) = ledger.etcd.as_ref().filter(|_| ledger.data.restore.is_none()) else {
            return Err(Fault::new(KeyPath::default(), "etcd is not running", "see `towline status`"));
        };
        let is_repeat = last.chore.as_ref().is_some_and(|it| it.tier == Tier::Etcd) && !last.partial;
        let is_whole = match at.at_rest() {
            Ok(()) => true,
            Err(_) if is_repeat => true,
            // No rollout can end while etcd is full.
            Err(_) if observed.etcd.alarms.contains(&Alarm::NoSpace) => false,
            Err(_) if observed.rollout.last_good == Some(last.number) => false,
            Err(fault) => return Err(fault),
        };
        let stage = |title, id, command, cost, count| {
            let task = Task { id: format!("{id}-{}", self.id), command, reboot: false };
            let chore = Chore::new(task, Tier::Etcd, cost, etcd.members.keys().take(count).cloned(), ledger);
            let stage = Stage { chore: Some(chore), ..at.stage(title) };
            if is_whole { stage } else { Stage { tiers: Tier::Unspecified..=Tier::Unspecified, ..stage } }
        };
        Ok(vec![
            stage("defragment etcd", "defrag", restore::defragment(), Cost::Restart, etcd.members.len()),
            stage("disarm etcd's NOSPACE alarm, if it is raised", "disarm", restore::disarm(), Cost::Nothing, 1),
        ])
    }
}
