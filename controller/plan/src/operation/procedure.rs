//! The operations that a command orders, and no edit of the spec. Each is a list of passes, like any other.

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::{
    advance::{Observed, Plans},
    spec::{Fault, KeyPath},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Procedure {
    Restore(Box<super::Restore>),
    CancelRestore,
    Defragment(super::Defragmentation),
    /// Carries an adoption on, for these nodes or else for all.
    Convert(Vec<towline_proto::NodeName>),
    HandBack(Vec<towline_proto::NodeName>),
    Maintain(super::Maintenance),
    Reset {
        force: bool,
    },
    Remove(super::Departure),
    Replace(super::Departure),
    Rotate(super::Rotation),
}

impl Procedure {
    pub fn stages(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        match self {
            Self::Restore(it) => it.stages(at),
            Self::CancelRestore => super::restore::cancel(at),
            Self::Defragment(it) => it.stages(at),
            Self::Convert(nodes) => super::adoption::convert(nodes, at),
            Self::HandBack(nodes) => super::adoption::hand_back(nodes, at),
            Self::Maintain(it) => it.stages(at),
            Self::Reset { force } => super::reset::stages(*force, at),
            Self::Remove(it) => it.removal(at),
            Self::Replace(it) => it.replacement(at),
            Self::Rotate(it) => it.stages(at),
        }
    }
}

/// What a procedure starts from.
pub struct Situation<'a> {
    pub current: &'a Plans,
    pub observed: &'a Observed,
}

impl Situation<'_> {
    /// A pass with the spec that is being rolled out, or last was.
    pub fn stage(&self, title: impl Into<String>) -> Stage {
        Stage::new(title, (*self.current.active.inputs).clone())
    }

    /// A procedure takes the place of the current operation, so most must wait for that to be whole and done.
    pub fn at_rest(&self) -> Result<(), Fault> {
        let last = &self.current.last().header;
        let (problem, fix) = if self.observed.rollout.last_good != Some(last.number) {
            ("has not completed", "see it through with `towline rollout watch`, or `towline rollback`")
        } else if last.partial {
            ("applied only a part of its spec", "apply the rest with `towline apply`")
        } else {
            return Ok(());
        };
        Err(Fault::new(KeyPath::default(), format!("plan {} ({}) {problem}", last.number, last.title), fix))
    }
}
