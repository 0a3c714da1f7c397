//! Nodes of every role come and go, under a client that never stops writing.

mod control_plane;
mod workers;

use towline_lab::Lab;
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster, load::Writer};

#[test]
fn a_cluster_grows_loses_a_host_and_shrinks_and_keeps_every_write() {
    let lab = Lab::fresh().unwrap();
    let spec = lab.spec().unwrap().node("cp1", &[ETCD, CONTROL_PLANE]).node("w1", &[WORKER]).node("w2", &[WORKER]);
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    let writer = &mut Writer::start(cluster.lab.host("w1").unwrap()).unwrap();
    let mut range = String::new();
    checks! {
        control_plane::one_host_grows_to_three[cluster, writer];
        control_plane::a_destroyed_host_is_replaced[cluster, writer];
        workers::a_removed_worker_is_drained_and_cleaned[cluster, writer, &mut range];
        workers::a_pools_node_takes_the_range_and_vanishes[cluster, &range];
        control_plane::etcd_grows_to_five_and_shrinks_to_one[cluster, writer];
        workers::the_vanished_node_is_forgotten_and_cleans_itself[cluster];
    }
}
