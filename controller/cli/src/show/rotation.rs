//! A rotation that waits for its operator.

use towline_plan::view::{RolloutPhase, Status};

pub fn unfinished(status: &Status) -> Option<String> {
    let names: Vec<_> = status.rotating.iter().map(|name| name.as_str()).collect();
    (status.phase == RolloutPhase::Complete && !names.is_empty()).then(|| {
        format!("the rotation of {} is not finished\n  next:  carry on with `towline certs rotate`", names.join(", "))
    })
}
