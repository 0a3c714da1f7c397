#![allow(dead_code)]
//! Certificates that last two minutes. The time has to pass, so every other check runs inside it.

mod kubeconfigs;
mod lifetimes;

use serde_json::json;
use towline_lab::Lab;
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};
use towline_scenarios::{checks, cluster::Cluster, load::Writer};

use crate::lifetimes::Watch;

#[test]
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
    }
    let now = towline_common::unix_seconds;
    let w1 = cluster.lab.host("w1").unwrap();
    let served = || w1.sh(&format!("for h in {0} w1; do curl -kv --resolve w1:10250:{0} https://$h:10250/ 2>&1 | grep 'expire date' || true; done", w1.address));
    eprintln!("by address, by name: {:?}", served());
    let t = now();
    let r = towline_lab::wait_until("kubelets", std::time::Duration::from_secs(100), || Ok(lifetimes::list(cluster, "")?.entries.iter().filter(|it| it.name == "kubelet/serving" && it.state == towline_plan::view::ExpiryState::Valid).count() == 4));
    eprintln!("kubelets after {} s {r:?} {:?}\n{}", now() - t, served(), cluster.towline("certs list").unwrap());
    writer.is_unharmed(&cluster.lab).unwrap();
    checks! {
        lifetimes::a_shorter_lifetime_is_taken_up_at_once[cluster, watch];
        lifetimes::every_expiry_is_listed_soonest_first[cluster];
    }
    cluster.lab.stop_controller().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(125));
    eprintln!("expired: {:.200?}", cluster.kubectl("get nodes").is_err());
    cluster.lab.start_controller().unwrap();
    let t1 = now();
    let r = cluster.wait("healed", |s| s.nodes.iter().all(|n| n.connected && n.ready != Some(false) && n.steps.values().all(|it| it.state == "healthy")) && s.renewals.is_empty() && s.certificates_expire > Some(now()));
    eprintln!("healed after {} s: {r:?}\n{}", now() - t1, cluster.describe());
    r.unwrap();
    lifetimes::runs_a_job(cluster, "w1").unwrap();
    eprintln!("job after {} s", now() - t1);
}
