//! What a procedure needs that is not pure: new keys, and what is on the controller's disk.

use anyhow::Result;
use towline_plan::operation::{Procedure, Situation};

use super::{
    State, Vault,
    propose::{Wanted, Way},
};
use crate::{controller::Shared, refusal::invalid, resolve::Secrets};

impl State {
    pub(super) fn ordered(&self, procedure: &Procedure, values: &Secrets, _shared: &Shared) -> Result<Wanted> {
        let current =
            self.plans.as_ref().ok_or_else(|| invalid("no spec has been applied yet; run `towline apply`"))?;
        let mut secrets = Vault::default();
        let procedure = match procedure {
            Procedure::Rotate(rotation) => &Procedure::Rotate(self.with_keys(rotation, values, &mut secrets)?),
            other => other,
        };
        let stages = procedure.stages(&Situation { current, observed: &self.observed });
        let stages = stages.map_err(|fault| invalid(format!("{}\n  fix: {}", fault.problem, fault.fix)))?;
        Ok(Wanted { way: Way::Stages(stages), secrets, is_resolved: true })
    }
}
