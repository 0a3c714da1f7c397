//! Certificates that last two minutes. The time has to pass, so every other check runs inside it.

mod kubeconfigs;
mod lifetimes;

use serde_json::json;
use towline_lab::Lab;
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster, load::Writer};

use crate::lifetimes::Watch;

#[test]
#[ignore = "slow; `make soak` runs it"]
fn a_cluster_runs_through_three_lifetimes_with_no_failed_request() {
    let lab = Lab::fresh().unwrap();
    let spec = ["cp1", "cp2"].iter().fold(lab.spec().unwrap(), |spec, name| spec.node(name, &[ETCD, CONTROL_PLANE]));
    // The worker that is off counts against the budget.
    let budget = json!({"rollout": {"maxUnavailable": 3}});
    let spec = spec.node("e1", &[ETCD]).node("w1", &[WORKER]).node("w2", &[WORKER]).merge(budget);
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    let writer = &mut Writer::start(cluster.lab.host("w1").unwrap()).unwrap();
    let watch = &mut Watch::start(cluster).unwrap();
    checks! {
        lifetimes::with_time_in_hand_a_renewal_restarts_no_control_plane[cluster, watch];
        lifetimes::a_shorter_lifetime_is_taken_up_at_once[cluster, watch];
        lifetimes::every_expiry_is_listed_soonest_first[cluster];
        lifetimes::a_worker_goes_off_and_the_rollout_is_paused[cluster, watch];
        kubeconfigs::each_role_has_its_rights[cluster];
        kubeconfigs::a_revocation_ends_one_roles_kubeconfigs[cluster];
        lifetimes::a_worker_that_was_off_past_its_expiry_comes_back[cluster, writer, watch];
        lifetimes::work_goes_on_until_the_third_lifetime_ends[cluster, writer, watch];
        lifetimes::only_what_had_to_restart_did[cluster, watch];
        kubeconfigs::the_emergency_kubeconfig_works_when_no_other_does[cluster];
    }
}
