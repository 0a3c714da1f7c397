//! `towline certs rotate`: trust both, switch the signer, drop the old. Any number of keys share the three passes.
//!
//! It always begins with the pass that the ledger is in, since that may not have reached every node. What must hold
//! between two passes is in `advance::rotation`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Situation, Stage};
use crate::{
    Ledger, Plan,
    advance::Observed,
    ledger::{Amendment, KeyName, KeyPhase, KeySet, Keys},
    render,
    spec::{Fault, KeyPath},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    /// Whatever else is being rotated already goes along.
    pub names: BTreeSet<KeyName>,
    /// Wait for no kubeconfig, pod or token. Nodes and Secrets are waited for all the same.
    pub force: bool,
    /// The generations to set out for, which the controller fills in.
    #[serde(skip)]
    pub incoming: BTreeMap<KeyName, KeySet>,
}

impl Rotation {
    /// The names under which the operator brings a CA's certificate and key.
    pub fn brought(name: KeyName) -> [String; 2] {
        ["certificate", "key"].map(|part| format!("{name}/{part}"))
    }

    pub(super) fn stages(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        if at.current.active.header.rotation().is_none() {
            at.at_rest()?;
        }
        if at.observed.ledger.adoption.as_ref().is_some_and(|it| it.mixed) {
            let problem = "the adoption is not finished, and the original components would not get the new keys";
            return Err(Fault::new(KeyPath::default(), problem, "finish it first, with `towline adopt`"));
        }
        let mut keys = at.observed.ledger.keys.clone();
        self.incoming.iter().for_each(|(&name, new)| keys.get_mut(name).begin(new));
        let names = keys.rotating();
        if let Some(fault) = names.iter().find_map(|&name| render::keys::overridden(at.current.active.spec(), name)) {
            return Err(fault);
        }
        let first = names.iter().filter_map(|&name| keys.get(name).phase()).min();
        let first = first.ok_or_else(|| Fault::new(KeyPath::default(), "nothing is to be rotated", "name a key"))?;
        // Nothing shows who holds a kubeconfig, so it takes a second command to say that all have a new one.
        let stops = is_new_in(&keys.kubernetes, KeyPhase::Trust) && !self.force;
        let phases = first..=if stops { KeyPhase::Trust } else { KeyPhase::Drop };
        let listed = names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
        let passes = [
            (KeyPhase::Trust, if stops { "trust the new, then stop until it is run again" } else { "trust the new" }),
            (KeyPhase::Switch, "switch to the new"),
            (KeyPhase::Drop, "drop the old"),
        ];
        let stage = |(phase, what)| {
            names.iter().for_each(|&name| keys.get_mut(name).reach(phase));
            keys.pod_restarts += u64::from(outdates_pods(&keys));
            let amendment = Amendment::Rotation { keys: keys.clone().into(), force: self.force };
            at.stage(format!("rotate {listed}: {what}")).amending(amendment)
        };
        Ok(passes.into_iter().filter(|(phase, _)| phases.contains(phase)).map(stage).collect())
    }
}

fn is_new_in(set: &KeySet, phase: KeyPhase) -> bool {
    set.phase() == Some(phase) && set.since().is_none()
}

/// A pod reads the CA when it starts, and keeps its token for most of an hour.
fn outdates_pods(keys: &Keys) -> bool {
    is_new_in(&keys.kubernetes, KeyPhase::Trust) || is_new_in(&keys.service_account, KeyPhase::Switch)
}

/// A whole plan is rendered with today's keys. A partial one comes back with the very steps that it had.
pub(super) fn refusal(plan: &Plan, observed: &Observed, ledger: &Ledger) -> Option<Fault> {
    let (name, step) = plan.nodes().filter(|_| plan.header.partial).find_map(|(name, steps)| {
        let assigned = observed.assigned.get(name)?;
        let mut changed = steps.values().filter(|step| assigned.digest(&step.name) != Some(step.digest())).peekable();
        let today = changed.peek().and_then(|_| render::node(&plan.inputs, ledger, name).ok())?.node;
        changed.find(|step| today.get(&step.name).is_some_and(|it| render::keys::differ(step, it))).map(|it| (name, it))
    })?;
    let problem = format!("{} on {name} would go back to keys that have been rotated since", step.name);
    Some(Fault::new(KeyPath::default(), problem, "roll back to a plan that applied a whole spec, or `towline apply`"))
}
