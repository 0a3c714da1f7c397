//! How a change moves through a running cluster.

use std::collections::BTreeMap;

use towline_plan::{
    Cost, Target,
    advance::{Phase, State, Urgency},
    render::{APISERVER, ETCD, KUBELET},
    spec::{Gate, Limit, Spec},
    view::RolloutPhase::{Aborted, Complete, Failed, RolledBack},
};
use towline_proto::{StepState, Tier};

use crate::world::{World, fleet::*};

fn cluster(control_plane: usize, workers: usize) -> World {
    World::installed(&spec(0, control_plane, workers))
}

fn tune_kubelet(spec: &mut Spec) {
    set_flag(&mut spec.components.kubelet, "v", 4);
}

fn tune_etcd(spec: &mut Spec) {
    set_flag(&mut spec.components.etcd, "log-level", "warn");
}

fn tune_host(spec: &mut Spec) {
    spec.components.host.sysctls.insert("vm.swappiness".into(), "1".into());
}

fn next_minor(spec: &mut Spec) {
    spec.kubernetes.version = version("1.34.3");
}

fn granted(world: &World) -> Vec<&str> {
    world.grants.iter().map(|(name, _)| &**name).collect()
}

fn phase_of(world: &World, node: &str) -> Option<Phase> {
    Some(world.observed.assigned[node].turn.as_ref()?.phase)
}

fn waits_for(world: &World, node: &str, text: &str) -> bool {
    world.waiting.get(&Target::Node(name(node))).into_iter().flatten().any(|it| it.reason.contains(text))
}

#[test]
fn etcds_leader_goes_last() {
    let mut world = cluster(3, 0);
    world.leader = Some(name("cp1"));
    world.edit(|spec| spec.downloads.versions.etcd = version("3.5.33"));
    world.run_to(Complete);
    assert_eq!(granted(&world), ["cp2", "cp3", "cp1"]);
}

#[test]
fn no_member_restarts_while_another_is_down() {
    let mut world = cluster(3, 0);
    world.host("cp3").down = Some(Default::default());
    world.edit(|spec| spec.downloads.versions.etcd = version("3.5.33"));
    world.run_for(30);
    assert!(world.grants.is_empty() && waits_for(&world, "cp1", "cp3 is down"), "{:?}", world.waiting);
}

#[test]
fn the_canary_goes_alone_and_then_as_many_as_may() {
    let mut world = cluster(1, 5);
    world.edit(|spec| {
        tune_kubelet(spec);
        spec.rollout.max_unavailable = Limit::Count(3);
    });
    world.run_until(|world| !world.grants.is_empty());
    assert_eq!(granted(&world), ["w1"]);
    world.run_until(|world| world.grants.len() > 1);
    assert_eq!((granted(&world), phase_of(&world, "w1")), (vec!["w1", "w2", "w3", "w4"], None));
}

#[test]
fn a_change_that_restarts_nothing_is_no_canary_for_one_that_does() {
    let mut spec = spec(1, 1, 3);
    let mut world = World::installed(&spec);
    tune_kubelet(&mut spec);
    spec.components.host.sysctls.insert("vm.swappiness".into(), "1".into());
    (spec.rollout.max_unavailable, spec.rollout.windows) = (Limit::Count(3), vec!["02:00-03:00".parse().unwrap()]);
    world.apply(&spec);
    world.run_for(20);
    world.sleep(2 * 3600);
    world.run_for(1);
    assert_eq!(granted(&world), ["e1", "w1"]);
}

#[test]
fn a_failed_canary_rolls_the_plan_back() {
    let mut world = cluster(3, 1);
    world.host("cp1").rejects = Some(APISERVER);
    world.edit(|spec| set_flag(&mut spec.components.apiserver, "no-such-flag", 1));
    world.run_to(RolledBack);
    assert_eq!(granted(&world), ["cp1"]);
    assert_eq!(world.plans().active.digests(), world.history[0].digests());
}

#[test]
fn a_later_failure_halts_until_the_operator_resumes() {
    let mut world = cluster(1, 3);
    world.host("w2").rejects = Some(KUBELET);
    world.edit(tune_kubelet);
    world.run_to(Failed);
    world.run_for(10);
    assert_eq!(granted(&world), ["w1", "w2"]);
    assert!(matches!(&world.observed.rollout.state, State::Halted { failure, undo: false } if failure.step == KUBELET));
    world.host("w2").rejects = None;
    world.resume();
    world.run_to(Complete);
    assert_eq!(granted(&world), ["w1", "w2", "w2", "w3", "cp1"]);
}

#[test]
fn a_frozen_member_keeps_its_grant() {
    let mut world = cluster(3, 0);
    world.edit(tune_etcd);
    world.run_until(|world| !world.grants.is_empty());
    world.host("cp1").frozen = true;
    world.sleep(86_400);
    world.skip(&name("cp1"));
    world.restart_controller();
    world.run_for(10);
    assert_eq!((granted(&world), phase_of(&world, "cp1")), (vec!["cp1"], Some(Phase::Change)));
    assert!(world.hosts.values().all(|host| host.serves(ETCD)));
}

#[test]
fn a_blocked_drain_is_named_and_gives_way() {
    let mut world = cluster(1, 2);
    world.host("w1").undrainable = true;
    world.edit(next_minor);
    world.run_until(|world| world.hosts["cp1"].restarts.contains(&KUBELET.into()));
    assert!(waits_for(&world, "w1", "shop/web") && world.hosts["w1"].restarts.is_empty() && !world.kube["w1"].cordoned);
    world.host("w1").undrainable = false;
    world.run_to(Complete);
}

#[test]
fn abort_lifts_cordons_and_taints() {
    let mut world = cluster(1, 2);
    world.host("w1").undrainable = true;
    world.edit(next_minor);
    world.run_until(|world| world.kube["w1"].cordoned && world.kube["w2"].outdated);
    world.abort();
    world.run_to(Aborted);
    assert!(world.kube.values().all(|it| !it.cordoned && !it.outdated));
}

#[test]
fn a_node_that_is_skipped_halfway_stays_drained_until_it_answers() {
    let mut world = cluster(1, 2);
    world.edit(next_minor);
    world.run_until(|world| phase_of(world, "w1") == Some(Phase::Change));
    world.host("w1").frozen = true;
    world.skip(&name("w1"));
    world.run_to(Complete);
    assert!(world.kube["w1"].cordoned);
    world.host("w1").frozen = false;
    world.run_until(|world| !world.kube["w1"].cordoned);
}

#[test]
fn a_change_that_a_skipped_node_put_back_is_tried_again() {
    let mut world = cluster(1, 2);
    world.host("w1").rejects = Some(KUBELET);
    world.edit(tune_kubelet);
    world.run_until(|world| phase_of(world, "w1") == Some(Phase::Change));
    world.skip(&name("w1"));
    world.run_to(Complete);
    world.host("w1").rejects = None;
    assert!(!world.edit(|_| {}).changes_nothing());
    world.run_to(Complete);
}

#[test]
fn disruptions_wait_for_a_window() {
    let mut world = cluster(1, 1);
    world.edit(|spec| {
        tune_kubelet(spec);
        spec.rollout.windows = vec!["Thu 02:00-03:00".parse().unwrap()];
    });
    world.run_for(10);
    assert!(world.grants.is_empty() && waits_for(&world, "w1", "maintenance window"));
    assert!(world.waiting.values().flatten().all(|it| it.urgency < Urgency::Fatal));
    world.sleep(2 * 3600);
    world.run_to(Complete);
}

#[test]
fn a_minor_upgrade_takes_three_passes_of_which_the_second_is_one_way() {
    let mut world = cluster(3, 1);
    let preview = world.edit(next_minor);
    assert_eq!(Vec::from_iter(preview.passes.iter().map(|it| it.one_way)), [false, true, false]);
    world.run_to(Complete);
    let mut turns = Vec::from_iter(world.grants.iter().map(|(_, turn)| (turn.plan, turn.tier, turn.cost)));
    turns.dedup();
    let control_plane = |plan| [(plan, Tier::ApiServer, Cost::Restart), (plan, Tier::Controllers, Cost::Restart)];
    assert_eq!(turns, [&control_plane(2)[..], &control_plane(3), &[(4, Tier::Node, Cost::Drain)]].concat());
    assert_eq!(world.observed.ledger.floors[&Tier::ApiServer].plan, 3);
}

#[test]
fn a_minor_upgrade_can_be_rolled_back_before_its_one_way_step() {
    let mut world = cluster(3, 1);
    world.edit(next_minor);
    world.run_until(|world| world.observed.rollout.plan == 3);
    assert_eq!(world.submit(world.draft_rollback(1)).refusals, []);
    world.run_to(Complete);
    assert_eq!(world.plans().active.digests(), world.history[0].digests());
}

#[test]
fn restarts_are_exactly_those_of_the_preview() {
    let mut world = cluster(3, 2);
    let changes: [fn(&mut Spec); 4] = [
        |spec| spec.kubernetes.version = version("1.33.13"),
        |spec| spec.downloads.versions.containerd = version("2.3.4"),
        |spec| spec.downloads.versions.runc = version("1.3.6"),
        |spec| (spec.kubernetes.version, spec.downloads.versions.etcd) = (version("1.34.3"), version("3.6.14")),
    ];
    for change in changes {
        let (mut previewed, mut seen) = (BTreeMap::new(), BTreeMap::new());
        for group in world.edit(change).passes.into_iter().flat_map(|pass| pass.groups) {
            for step in group.changes.iter().filter(|it| it.cost > Cost::Nothing).map(|it| &it.step) {
                group.nodes.iter().for_each(|node| *previewed.entry((node.clone(), step.clone())).or_insert(0) += 1);
            }
        }
        world.run_to(Complete);
        for (node, host) in &mut world.hosts {
            host.restarts.drain(..).for_each(|step| *seen.entry((node.clone(), step)).or_insert(0) += 1);
        }
        assert_eq!(seen, previewed);
    }
}

#[test]
fn nothing_goes_ahead_of_an_api_server_that_was_skipped() {
    let mut world = cluster(3, 1);
    world.edit(next_minor);
    world.skip(&name("cp3"));
    world.run_for(100);
    assert!(waits_for(&world, "cp1", "cannot run beside kube-apiserver on cp3"), "{:?}", world.waiting);
    world.edit(|_| {});
    world.run_to(Complete);
}

#[test]
fn a_member_that_may_still_restart_counts_as_unavailable() {
    let mut world = cluster(3, 0);
    world.edit(tune_etcd);
    world.run_until(|world| world.hosts["cp1"].restarts.contains(&ETCD.into()));
    // Its undo finds the change half made, and is held up in turn.
    world.host("cp1").report.hold = "a new disk".into();
    world.observed.reports.get_mut("cp1").unwrap().steps.get_mut(ETCD).unwrap().set_state(StepState::Blocked);
    world.abort();
    world.run_to(Aborted);
    world.host("cp1").records.get_mut(ETCD).unwrap().intent.as_mut().unwrap().restart = false;
    world.resume();
    world.run_for(10);
    assert!(granted(&world) == ["cp1"] && waits_for(&world, "cp2", "cp1 may still restart"), "{:?}", world.waiting);
    world.host("cp1").report.hold.clear();
    world.run_to(Complete);
}

#[test]
fn other_tiers_go_on_past_a_member_that_was_lost_in_its_turn() {
    let mut world = cluster(3, 1);
    world.edit(tune_etcd);
    world.run_until(|world| granted(world).contains(&"cp3"));
    world.host("cp3").down = Some(world.now.monotonic);
    world.skip(&name("cp3"));
    world.run_to(Complete);
    world.edit(|spec| {
        tune_kubelet(spec);
        set_flag(&mut spec.components.scheduler, "v", 4);
    });
    world.skip(&name("cp3"));
    world.run_to(Complete);
    world.edit(|spec| set_flag(&mut spec.components.etcd, "log-level", "error"));
    world.skip(&name("cp3"));
    world.run_for(10);
    assert!(waits_for(&world, "cp1", "cp3 was skipped"), "{:?}", world.waiting);
}

#[test]
fn a_new_unit_follows_what_it_needs_and_goes_to_a_canary_first() {
    const UNIT: &str = "backup.service";
    let holders = |world: &World| world.hosts.values().filter(|it| it.records.contains_key(UNIT)).count();
    let mut world = cluster(1, 2);
    world.hosts.values_mut().for_each(|host| host.rejects = Some(UNIT));
    world.edit(|spec| {
        tune_host(spec);
        spec.components.host.units.insert(UNIT.into(), "[Service]\nExecStart=/bin/backup\n".into());
    });
    assert!(waits_for(&world, "w1", "waiting for host"), "{:?}", world.waiting);
    world.run_until(|world| !world.grants.is_empty());
    world.abort();
    world.run_for(10);
    assert_eq!(holders(&world), 0);
    world.resume();
    world.run_for(30);
    assert_eq!(holders(&world), 1);
    world.hosts.values_mut().for_each(|host| host.rejects = None);
    world.run_to(Complete);
    assert_eq!(holders(&world), 3);
}

#[test]
fn a_canary_does_not_roll_back_past_a_plan_that_never_completed() {
    let mut world = cluster(1, 2);
    world.host("w2").rejects = Some(KUBELET);
    world.edit(tune_kubelet);
    world.run_to(Failed);
    world.host("cp1").rejects = Some(APISERVER);
    world.edit(|spec| set_flag(&mut spec.components.apiserver, "no-such-flag", 1));
    world.run_to(Failed);
    assert_eq!(world.observed.rollout.plan, 3);
}

#[test]
fn a_failed_cluster_step_is_rolled_back_only_if_no_node_has_changed() {
    for nodes_change in [false, true] {
        let mut world = cluster(1, 1);
        world.fails_probes = true;
        world.edit(|spec| {
            spec.downloads.images.coredns = Some("registry.example.com/coredns:missing".into());
            if nodes_change {
                tune_kubelet(spec);
            }
        });
        world.run_to(Failed);
        assert_eq!(world.observed.rollout.undoing.is_none(), nodes_change);
    }
}

#[test]
fn a_node_that_was_already_down_does_not_roll_the_plan_back() {
    let mut world = cluster(1, 2);
    world.host("w2").not_ready = true;
    world.edit(tune_kubelet);
    world.run_to(Failed);
    let State::Halted { failure, .. } = &world.observed.rollout.state else { unreachable!() };
    assert!(failure.aftermath.contains("rollout skip w2") && world.observed.rollout.plan == 2);
    world.skip(&name("w2"));
    world.resume();
    world.run_to(Complete);
}

#[test]
fn a_setting_that_breaks_its_canary_goes_no_further() {
    let mut world = World::installed(&spec(1, 1, 2));
    world.edit(tune_host);
    world.run_until(|world| !world.grants.is_empty());
    world.host("cp1").not_ready = true;
    world.run_until(|world| world.observed.rollout.undoing.is_some());
    assert_eq!(granted(&world), ["cp1"]);
}

#[test]
fn a_failed_gate_stays_owed_through_an_abort() {
    let mut world = cluster(1, 2);
    world.host("w1").fails_gates = true;
    world.edit(|spec| {
        tune_kubelet(spec);
        spec.rollout.gates.after =
            Some(Gate { image: "check".into(), command: vec!["true".into()], namespace: None, service_account: None });
    });
    world.run_to(Failed);
    world.abort();
    world.run_to(Aborted);
    world.resume();
    world.run_to(Failed);
    assert_eq!(granted(&world), ["w1"]);
    world.skip(&name("w1"));
    world.resume();
    world.run_to(Complete);
}

#[test]
fn a_broken_watch_is_a_quiet_wait() {
    let mut world = cluster(1, 1);
    world.edit(tune_kubelet);
    world.observed.kube = None;
    world.settle();
    let mut waits = world.waiting[&Target::Cluster].iter().filter(|it| it.step.starts_with("node/"));
    assert!(waits.all(|it| it.urgency == Urgency::Queued));
}
