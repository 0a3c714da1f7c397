//! `towline reset`: one pass in which every node leaves at once. From then on the cluster can only end.

use super::{Situation, Stage, forget, leave};
use crate::{
    Ledger, Plan,
    ledger::{Amendment, Leaving, Move},
    spec::{Fault, KeyPath},
};

/// It cuts into any operation, since a cluster that is stuck is the likeliest to be reset.
pub(super) fn stages(force: bool, at: &Situation) -> Result<Vec<Stage>, Fault> {
    let (observed, ledger) = (at.observed, &at.observed.ledger);
    if observed.rollout.is_frozen() {
        let problem = "the cluster is frozen, so this controller may not be the one in charge of it";
        return Err(Fault::new(KeyPath::default(), problem, "see `towline status`"));
    }
    let mut stage = at.stage("reset").amending(Amendment::Reset);
    for name in ledger.nodes.keys() {
        if let Move::Leave(name, leaving) = leave(name, &stage.inputs.spec, ledger) {
            stage.amendments.push(Move::Leave(name, Leaving { at_once: true, ..leaving }).into());
        }
        let is_given_up = force && !observed.reports.contains_key(name);
        stage.amendments.extend(forget(name, ledger).filter(|_| is_given_up).map(Amendment::from));
    }
    stage.inputs.spec.nodes.clear();
    Ok(vec![stage])
}

/// All that is refused once the ledger says that the cluster is being reset.
pub(super) fn refusals(plan: &Plan, ledger: &Ledger) -> Option<Vec<Fault>> {
    let fix =
        "see that through with `towline reset`, and `--force` for nodes that are gone; then apply the spec afresh";
    let refusal = || Fault::new(KeyPath::default(), "the cluster is being reset, which cannot be called off", fix);
    ledger.is_reset.then(|| (!plan.spec().nodes.is_empty()).then(refusal).into_iter().collect())
}
