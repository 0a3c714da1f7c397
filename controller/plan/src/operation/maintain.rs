//! `towline node maintain`: one pass that changes no step, and whose chore is the operator's command.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_proto::{NodeName, Task, Tier};

use super::{Situation, Stage};
use crate::{
    Chore, Cost,
    spec::{Fault, KeyPath},
};

/// Of a command, in bytes. It travels in every assignment and is stored for each node.
const MAX_COMMAND: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    pub task: Task,
    /// Nodes and groups. Empty for all.
    pub limit: BTreeSet<String>,
}

fn fault(problem: impl Into<String>, fix: &str) -> Fault {
    Fault::new(KeyPath::default(), problem.into(), fix)
}

impl Maintenance {
    pub(super) fn stages(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        let Task { command, reboot, .. } = &self.task;
        if command.first().map_or(!reboot, String::is_empty) {
            return Err(fault("there is nothing to run", "give a command after `--`, or --reboot, or both"));
        }
        if command.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_COMMAND {
            let fix = "put it in a script under `host.files`, and run that";
            return Err(fault(format!("the command is longer than {MAX_COMMAND} bytes"), fix));
        }
        // One that has stopped leaves the cluster as it found it, so another may take its place.
        let is_maintenance = at.current.last().header.chore.as_ref().is_some_and(|it| it.cost == Cost::Drain);
        if !is_maintenance || at.observed.rollout.is_running() {
            at.at_rest()?;
        }
        let chore = Chore::new(self.task.clone(), Tier::Node, Cost::Drain, self.nodes(at)?, &at.observed.ledger);
        let program = command.first().map(|it| format!("{:.40}", it.escape_debug().to_string()));
        let acts: Vec<_> = program.into_iter().chain(reboot.then(|| "reboot".into())).collect();
        Ok(vec![Stage { chore: Some(chore), ..at.stage(format!("maintenance: {}", acts.join(", then "))) }])
    }

    fn nodes(&self, at: &Situation) -> Result<Vec<NodeName>, Fault> {
        let (spec, ledger) = (at.current.active.spec(), &at.observed.ledger);
        let installed = at.current.active.nodes().map(|(name, _)| name);
        let installed: Vec<_> =
            installed.filter(|&name| at.observed.assigned.get(name).is_some_and(|it| it.is_started())).collect();
        let is_named = |node: &NodeName, name: &String| {
            **node == **name || ledger.role(spec, node).is_some_and(|role| role.is_in(name))
        };
        if let Some(name) = self.limit.iter().find(|name| !installed.iter().any(|node| is_named(node, name))) {
            let fix = "give names of nodes, or of groups that have some; see `towline status`";
            return Err(fault(format!("--limit {name} names no installed node"), fix));
        }
        let is_wanted = |node: &&NodeName| self.limit.is_empty() || self.limit.iter().any(|name| is_named(node, name));
        Ok(installed.into_iter().filter(is_wanted).cloned().collect())
    }
}
