//! A command and a reboot, node by node.

use towline_plan::{
    Target,
    advance::{Phase, State},
    operation::{Maintenance, Procedure},
    spec::{Fault, Limit},
    view::{
        Preview,
        RolloutPhase::{Aborted, Complete, Failed},
    },
};
use towline_proto::Task;

use crate::world::{World, fleet::*};

fn order(world: &mut World, limit: &[&str], reboot: bool) -> Result<Preview, Fault> {
    let task = Task { id: world.history.len().to_string(), command: vec!["patch".into()], reboot };
    world.order(&Procedure::Maintain(Maintenance { task, limit: limit.iter().map(|&it| it.into()).collect() }))
}

/// Who has run a task, once for each time.
fn ran(world: &World) -> Vec<&str> {
    let tasks = world.hosts.iter().flat_map(|(name, host)| host.tasks.iter().map(move |id| (&**name, id)));
    tasks.filter(|(_, id)| !id.ends_with("-reboot")).map(|(name, _)| name).collect()
}

fn rebooting(world: &World) -> Vec<String> {
    world.hosts.iter().filter(|(_, host)| host.rebooting).map(|(name, _)| name.to_string()).collect()
}

fn boot(world: &mut World, node: &str) {
    let host = world.host(node);
    (host.down, host.rebooting, host.boots) = (None, false, host.boots + 1);
}

fn kubelet_reports(world: &mut World, node: &str) {
    let boots = world.host(node).boots.to_string();
    world.kube.get_mut(node).into_iter().for_each(|object| object.boot_id = boots.clone());
}

/// Takes each host down for a while once it asks. Returns those that were down together.
fn see_through(world: &mut World) -> Vec<Vec<String>> {
    let mut rounds = Vec::new();
    loop {
        world.run_until(|world| world.phase() == Complete || !rebooting(world).is_empty());
        if world.phase() == Complete {
            return rounds;
        }
        world.run_for(20);
        let (nodes, now) = (rebooting(world), world.now.monotonic);
        for node in &nodes {
            assert!(world.host(node).drained || !world.kube.contains_key(node), "{node} reboots under its pods");
            world.host(node).down = Some(now);
        }
        world.run_for(10);
        world.restart_controller();
        for node in &nodes {
            boot(world, node);
            kubelet_reports(world, node);
        }
        rounds.push(nodes);
    }
}

fn waits_for(world: &World, node: &str, text: &str) -> bool {
    world.waiting.get(&Target::Node(name(node))).into_iter().flatten().any(|it| it.reason.contains(text))
}

#[test]
fn workers_share_their_budget_and_members_of_etcd_go_alone_even_without_a_kubelet() {
    let mut spec = spec(3, 2, 3);
    spec.rollout.max_unavailable = Limit::Count(2);
    let mut world = World::installed(&spec);
    assert_eq!(order(&mut world, &[], true).unwrap().warnings, [""; 0]);
    let rounds = see_through(&mut world);
    assert_eq!(rounds[0], ["w1"]);
    assert!(rounds.iter().any(|it| it.ends_with(&["w2".into(), "w3".into()])), "{rounds:?}");
    for kind in ["e", "cp"] {
        assert!(rounds.iter().all(|it| it.iter().filter(|node| node.starts_with(kind)).count() < 2), "{rounds:?}");
    }
    assert_eq!(ran(&world), ["cp1", "cp2", "e1", "e2", "e3", "w1", "w2", "w3"]);
    assert!(world.hosts.values().all(|host| host.restarts.is_empty()));
}

#[test]
fn the_next_node_waits_until_kubernetes_has_seen_the_new_boot() {
    let mut world = World::installed(&spec(0, 1, 2));
    order(&mut world, &["kube_node"], true).unwrap();
    world.run_until(|world| rebooting(world) == ["w1"]);
    boot(&mut world, "w1");
    world.run_for(300);
    assert!(waits_for(&world, "w1", "Ready after its reboot") && world.kube["w1"].cordoned);
    kubelet_reports(&mut world, "w1");
    assert_eq!(see_through(&mut world), [["w2"]]);
    assert_eq!(ran(&world), ["w1", "w2"]);
}

#[test]
fn a_member_that_goes_down_during_a_drain_holds_the_reboot_back() {
    let mut world = World::installed(&spec(0, 3, 1));
    world.host("cp1").undrainable = true;
    order(&mut world, &["cp1"], true).unwrap();
    world.run_until(|world| world.observed.assigned["cp1"].turn.as_ref().is_some_and(|it| it.phase == Phase::Drain));
    world.host("cp2").sick = Some("etcd");
    world.run_for(10);
    world.host("cp1").undrainable = false;
    world.run_for(60);
    assert!(ran(&world).is_empty() && waits_for(&world, "cp1", "cp2 is down"), "{:?}", world.waiting);
    world.host("cp2").sick = None;
    assert_eq!(see_through(&mut world), [["cp1"]]);
}

#[test]
fn a_member_that_goes_down_during_the_command_holds_the_reboot_back() {
    let mut world = World::installed(&spec(0, 3, 1));
    order(&mut world, &["cp1"], true).unwrap();
    world.run_until(|world| world.observed.assigned["cp1"].assignment.task.is_some());
    world.host("cp2").sick = Some("etcd");
    world.run_for(60);
    assert!(ran(&world) == ["cp1"] && waits_for(&world, "cp1", "cp2 is down"), "{:?}", world.waiting);
    assert!(rebooting(&world).is_empty());
    world.host("cp2").sick = None;
    assert_eq!(see_through(&mut world), [["cp1"]]);
}

#[test]
fn a_node_that_was_skipped_still_gets_its_change_after_a_command() {
    let (mut world, mut changed) = (World::installed(&spec(0, 1, 2)), spec(0, 1, 2));
    set_flag(&mut changed.components.kubelet, "v", 4);
    world.apply(&changed);
    world.skip(&name("w2"));
    world.run_to(Complete);
    order(&mut world, &["w1"], false).unwrap();
    world.run_to(Complete);
    assert!(world.plans().last().header.partial && world.hosts["w2"].restarts.is_empty());
    world.apply(&changed);
    world.run_to(Complete);
    assert_eq!(world.hosts["w2"].restarts, ["kubelet"]);
}

#[test]
fn a_command_that_fails_halts_the_rollout_and_is_not_run_again() {
    let mut world = World::installed(&spec(0, 1, 2));
    world.host("w1").fails_tasks = true;
    order(&mut world, &["kube_node"], false).unwrap();
    world.run_to(Failed);
    assert!(matches!(world.observed.rollout.state, State::Halted { undo: false, .. }));
    assert_eq!(ran(&world), ["w1"]);
    world.resume();
    world.run_to(Complete);
    assert_eq!(ran(&world), ["w1", "w2"]);
}

#[test]
fn no_later_plan_or_node_inherits_a_command() {
    let mut world = World::installed(&spec(0, 1, 3));
    world.host("w2").undrainable = true;
    order(&mut world, &["w1", "w2"], false).unwrap();
    world.run_until(|world| waits_for(world, "w2", "allows no eviction"));
    assert!(order(&mut world, &[], false).unwrap_err().problem.contains("has not completed"));
    world.abort();
    world.run_to(Aborted);
    world.host("w2").undrainable = false;
    world.enrol(&name("w4"));
    world.apply(&spec(0, 1, 4));
    world.run_to(Complete);
    assert_eq!(ran(&world), ["w1"]);

    order(&mut world, &["w2", "w3"], false).unwrap();
    world.skip(&name("w3"));
    world.run_to(Complete);
    world.observed.rollout.skipped.clear();
    world.run_for(10);
    assert!(!world.submit(world.draft_rollback(4)).is_refused());
    world.run_to(Complete);
    assert_eq!(ran(&world), ["w1", "w2"]);
}

#[test]
fn a_preview_names_the_downtime_and_a_typo_is_refused() {
    let mut world = World::installed(&spec(0, 1, 2));
    assert!(order(&mut world, &["w9"], true).unwrap_err().problem.contains("--limit w9"));
    let preview = order(&mut world, &[], true).unwrap();
    assert!(preview.warnings.iter().any(|it| it.contains("the API is down while cp1 reboots")), "{preview:?}");
    assert_eq!(see_through(&mut world), [["w1"], ["w2"], ["cp1"]]);
}
