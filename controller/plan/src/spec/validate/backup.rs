//! Snapshots of etcd.

use super::Faults;
use crate::spec::{KeyPath, Spec};

const MAX_KEPT: u16 = 1000;

pub fn check(spec: &Spec, faults: &mut Faults) {
    if !(1..=MAX_KEPT).contains(&spec.backup.keep) {
        let fix = "to take no snapshots, set `enabled: false`";
        faults.add(KeyPath::new(["backup", "keep"]), format!("this must be from 1 to {MAX_KEPT}"), fix);
    }
}
