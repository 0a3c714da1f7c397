//! Maintenance with reboots, the reset of one host, and the reset of the whole cluster.

mod listing;
mod maintenance;
mod reset;

use towline_lab::{Lab, in_parallel};
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster, load::Writer};

use self::listing::Listing;

#[test]
fn hosts_are_patched_and_rebooted_and_a_reset_undoes_only_what_towline_did() {
    let lab = Lab::fresh().unwrap();
    let spec = lab.spec().unwrap().node("cp1", &[ETCD, CONTROL_PLANE]).node("w1", &[WORKER]).node("w2", &[WORKER]);
    lab.unpack_packages().unwrap();
    let hosts = lab.boot(&["cp1", "w2"]).unwrap();
    let bare = in_parallel(&hosts, |host| lab.install_agent(host).and_then(|()| Listing::of(host))).unwrap();
    let cluster = &mut Cluster::install(lab, spec).unwrap();
    let mut writer = Writer::start(hosts[0].clone()).unwrap();
    checks! {
        maintenance::a_command_that_fails_halts_the_rollout_with_its_output[cluster];
        maintenance::workers_are_drained_patched_once_and_rebooted_in_turn[cluster, &mut writer];
        reset::a_worker_is_left_as_it_was_but_for_a_volume_and_a_foreign_rule[cluster, &bare[1]];
        reset::the_worker_joins_again_and_runs_a_pod[cluster, &mut writer];
    }
    drop(writer);
    checks! {
        reset::the_whole_cluster_goes_and_its_data_stays[cluster, &bare[0]];
        reset::the_name_is_installed_afresh_on_no_old_data[cluster];
    }
}
