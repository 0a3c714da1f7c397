//! Controllers that back each other up, on an etcd of their own.
#![cfg(test)]

mod etcd;
mod failover;
mod stores;

use towline_lab::Lab;
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster};

#[test]
fn both_stores_keep_the_same_promises() {
    let lab = Lab::fresh().unwrap();
    etcd::start(&lab).unwrap();
    checks! {
        stores::run_suite[];
    }
}

#[test]
fn upgrades_outlast_a_leader_that_dies_and_one_that_freezes() {
    let lab = Lab::fresh().unwrap();
    etcd::start(&lab).unwrap();
    let spec = lab.spec().unwrap().node("cp1", &[ETCD, CONTROL_PLANE]).node("w1", &[WORKER]).node("w2", &[WORKER]);
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    checks! {
        failover::one_command_moves_the_store_and_restarts_nothing[cluster];
        failover::standbys_follow_a_rotation_of_the_ca[cluster];
        failover::an_upgrade_outlasts_its_leaders_death[cluster];
        failover::a_leader_that_wakes_from_a_freeze_steps_down[cluster];
    }
}
