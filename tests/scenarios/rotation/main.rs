//! Every CA and key is replaced under a client that never stops writing.

mod refused;
mod steps;

use towline_lab::Lab;
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster, load::Writer};

#[test]
fn every_ca_and_key_is_rotated_and_no_request_fails() {
    let lab = Lab::fresh().unwrap();
    let spec = lab.spec().unwrap().node("w1", &[WORKER]);
    let spec = ["cp1", "cp2", "cp3"].into_iter().fold(spec, |spec, name| spec.node(name, &[ETCD, CONTROL_PLANE]));
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    let writer = &mut Writer::start(cluster.lab.host("w1").unwrap()).unwrap();
    checks! {
        refused::the_old_keys_are_kept_for_later[cluster];
        steps::the_first_command_stops_with_both_cas_trusted[cluster, writer];
        steps::the_second_waits_for_pods_and_tokens_and_then_finishes[cluster, writer];
        refused::old_certificates_and_tokens_are_refused[cluster];
        steps::a_new_pod_finds_a_new_service_by_name[cluster];
        steps::an_agent_that_slept_through_a_rotation_comes_back[cluster, writer];
        refused::no_host_has_an_old_key_and_old_secrets_read[cluster];
    }
}
