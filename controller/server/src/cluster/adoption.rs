//! Turns a spec's draft into an adoption. The cluster's keys are stored only when that is published.

use anyhow::{Result, ensure};
use towline_plan::{adopt, spec::Fault};

use super::{
    State,
    propose::{Wanted, Way},
};
use crate::{refusal::invalid, survey::Surveyed};

impl State {
    pub fn is_adoptable(&self) -> Result<()> {
        let fix = "carry on with `towline adopt --resume`, or change it with `towline apply`";
        ensure!(
            self.observed.ledger.adoption.is_none(),
            invalid(format!("this cluster has been adopted\n  fix: {fix}"))
        );
        let is_installed = self.observed.assigned.values().any(|it| it.is_started());
        let fix = "join the hosts to adopt under another name, with `towline token create --cluster NAME`";
        ensure!(!is_installed, invalid(format!("Towline installed this cluster\n  fix: {fix}")));
        Ok(())
    }

    pub(super) fn adopting(&self, Surveyed { finding, keys }: &Surveyed, wanted: Wanted) -> Result<Wanted> {
        self.is_adoptable()?;
        let Wanted { way: Way::Change(inputs, _), mut secrets, is_resolved } = wanted else { return Ok(wanted) };
        let refused = |problem: &str, fix: &str| invalid(format!("{problem}\n  fix: {fix}"));
        let at_fault = |it: Fault| refused(&format!("{}: {}", it.path, it.problem), &it.fix);
        finding.survey.obstacles.first().map_or(Ok(()), |it| Err(refused(&it.problem, &it.fix)))?;
        let differences = adopt::compare(&finding.survey, &inputs.spec);
        differences.iter().find_map(adopt::Difference::fault).map_or(Ok(()), |it| Err(at_fault(it)))?;

        let ledger = &self.observed.ledger;
        let mut adopted = ledger.keys.clone();
        for (name, material) in keys {
            *adopted.get_mut(*name) = self.vault.take(&ledger.keys, *name, material.clone(), &mut secrets);
        }
        let stages = finding.stages(*inputs, adopted, self.history.latest() + 1, ledger).map_err(at_fault)?;
        Ok(Wanted { way: Way::Stages(stages), secrets, is_resolved })
    }
}
