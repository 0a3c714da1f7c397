//! Clusters that kubeadm built are taken over under load, and then upgraded.

mod adoption;
mod users;

use towline_lab::kubeadm::Layout;
use towline_scenarios::checks;

use crate::users::Users;

#[test]
fn a_kubeadm_cluster_is_adopted_handed_back_in_part_and_upgraded() {
    let (cluster, users) = &mut Users::of(Layout::Kubeadm).unwrap();
    checks! {
        adoption::observing_changes_nothing[cluster, users];
        adoption::nodes_that_are_handed_back_halfway_work_as_before[cluster, users];
        adoption::the_rest_is_converted_and_nobody_notices[cluster, users, "--resume"];
        adoption::it_goes_up_a_minor[cluster, users];
    }
}

#[test]
#[ignore = "slow; `make soak` runs it"]
fn a_cluster_in_kubesprays_layout_is_adopted_and_upgraded() {
    let (cluster, users) = &mut Users::of(Layout::Kubespray).unwrap();
    checks! {
        adoption::observing_changes_nothing[cluster, users];
        adoption::the_rest_is_converted_and_nobody_notices[cluster, users, "-f cluster.yaml"];
        adoption::it_goes_up_a_minor[cluster, users];
    }
}
