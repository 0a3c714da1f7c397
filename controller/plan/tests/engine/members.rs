//! Nodes and members of etcd that come and go.

use towline_plan::{
    Target,
    operation::{Departure, Procedure, Scope},
    render::{APISERVER, ETCD, KUBELET, etcd_servers},
    spec::{Group, Limit, Spec},
    view::{Allowance, RolloutPhase::*},
};

use crate::world::{World, fleet::*};

/// Stacked members cp1.. and the worker w1.
fn stacked(members: usize) -> Spec {
    spec(0, members, 1)
}

fn join_missing(world: &mut World, spec: &Spec) {
    let missing = Vec::from_iter(spec.nodes.keys().filter(|it| !world.hosts.contains_key(*it)));
    missing.into_iter().for_each(|it| world.join(it, None));
}

fn reshape(world: &mut World, spec: &Spec) {
    join_missing(world, spec);
    world.apply(spec);
}

fn departure(node: &str, force: bool) -> Departure {
    Departure { node: name(node), force }
}

fn forced() -> Scope {
    Scope { force: true, ..Scope::default() }
}

fn kill(world: &mut World, node: &str) {
    world.host(node).down = Some(world.now.monotonic);
    world.run_for(2);
}

fn without(world: &World, node: &str) -> Spec {
    let mut spec = world.spec();
    spec.nodes.remove(node);
    spec
}

fn waits(world: &World, text: &str) -> bool {
    world.waiting.values().flatten().any(|it| it.reason.contains(text) || it.next.contains(text))
}

/// The cluster is the spec's, in etcd, in Kubernetes and in every API server's flags.
#[track_caller]
pub fn assert_settled(world: &World) {
    let (spec, ledger) = (world.spec(), &world.observed.ledger);
    let mut voters = Vec::from_iter(world.etcd.seats.values().filter(|it| it.votes).map(|it| &it.node));
    voters.sort();
    assert!(voters.iter().copied().eq(spec.members("etcd").map(|it| it.0)), "{voters:?}");
    assert_eq!(voters.len(), world.etcd.seats.len());
    for (name, host) in &world.hosts {
        let role = ledger.role(&spec, name).unwrap_or_default();
        assert_eq!(host.runs(ETCD), role.is_in("etcd"), "{name}");
        assert_eq!([host.runs(KUBELET), world.kube.contains_key(&**name)], [role.has_kubelet(); 2], "{name}");
        let server = host.records.get(APISERVER).map(|it| etcd_servers(world.observed.step(&it.running).unwrap()));
        let members = role.is_in("kube_control_plane").then(|| world.etcd.seats.keys().copied().collect());
        assert_eq!(server, members, "{name}");
    }
    assert!(world.kube.keys().all(|it| world.hosts.contains_key(&**it)));
    assert!(world.draft(&spec, &Scope::default()).preview.changes_nothing());
}

/// Runs to the end, with an API at every moment.
fn finish(world: &mut World) {
    world.run_until(|world| {
        assert!(world.has_api(), "the API is down: {:?}", world.waiting);
        world.phase() == Complete
    });
    assert_settled(world);
}

#[test]
fn etcd_goes_from_one_to_three_to_five_and_back_with_the_api_up() {
    let mut world = World::installed(&stacked(1));
    world.leader = Some(name("cp4"));
    for members in [3, 5, 3, 1] {
        reshape(&mut world, &stacked(members));
        finish(&mut world);
    }
    assert_eq!(world.etcd.changes, ["+cp2", "+cp3", "+cp4", "+cp5", "-cp5", "-cp4", "-cp2", "-cp3"]);
    assert_eq!(world.former.len(), 4);
    assert!(world.former.values().all(|it| it.records.is_empty() && it.drained));
    assert!(world.hosts.values().all(|it| !it.restarts.contains(&ETCD.into())));
    assert_eq!(world.hosts["w1"].restarts, [""; 0]);
}

#[test]
fn a_controller_that_restarts_at_any_point_carries_on() {
    for (from, to) in [(1, 3), (3, 1)] {
        for second in 0.. {
            let mut world = World::installed(&stacked(from));
            reshape(&mut world, &stacked(to));
            world.run_for(second);
            if world.phase() == Complete {
                break;
            }
            world.restart_controller();
            finish(&mut world);
            assert_eq!(world.etcd.changes.len(), 2, "{from} to {to}, at {second}");
        }
    }
}

#[test]
fn a_change_of_members_can_be_turned_round_at_any_point() {
    for (from, to) in [(1, 3), (3, 1)] {
        for second in (0..).step_by(2) {
            let mut world = World::installed(&stacked(from));
            reshape(&mut world, &stacked(to));
            world.run_for(second);
            let was_complete = world.phase() == Complete;
            assert_eq!(world.submit(world.draft_rollback(1)).refusals, []);
            // A host that was cleaned has to join again.
            world.run_for(5);
            join_missing(&mut world, &stacked(from));
            finish(&mut world);
            if was_complete {
                break;
            }
        }
    }
}

#[test]
fn the_only_control_plane_host_can_be_exchanged_for_another() {
    let (mut world, mut spec) = (World::installed(&stacked(1)), stacked(1));
    let entry = spec.nodes.remove("cp1").unwrap();
    spec.nodes.insert(name("cp9"), entry);
    world.leader = Some(name("cp1"));
    reshape(&mut world, &spec);
    world.run_to(Complete);
    assert_settled(&world);
    assert_eq!((world.etcd.changes, world.leader), (vec!["+cp9".into(), "-cp1".into()], Some(name("cp9"))));
}

#[test]
fn a_member_that_has_not_joined_holds_up_no_other_change() {
    let (mut world, mut spec) = (World::installed(&stacked(1)), stacked(3));
    set_flag(&mut spec.components.kubelet, "v", 3);
    world.apply(&spec);
    world.run_for(40);
    assert_eq!(world.hosts["w1"].restarts, [KUBELET]);
    assert!(world.hosts["cp1"].serves(APISERVER) && waits(&world, "it has not joined"));
    join_missing(&mut world, &spec);
    finish(&mut world);
}

#[test]
fn removing_a_member_waits_for_a_quorum_of_the_rest() {
    let mut world = World::installed(&spec(3, 1, 1));
    let shrunk = spec(1, 1, 1);
    world.apply(&shrunk);
    world.run_until(|world| world.hosts["cp1"].restarts == [APISERVER]);
    world.host("e1").frozen = true;
    world.run_for(30);
    assert!(world.etcd.changes.is_empty(), "{:?}", world.etcd.changes);
    world.host("e1").frozen = false;
    world.run_to(Complete);
    assert_settled(&world);
}

#[test]
fn a_worker_is_drained_within_the_budget_and_its_routes_outlast_its_pods() {
    let mut spec = spec(0, 1, 4);
    spec.rollout.max_unavailable = Limit::Count(1);
    let mut world = World::installed(&spec);
    let range = world.observed.ledger.nodes["w3"].pod_range.unwrap().to_string();
    world.host("w3").undrainable = true;
    let preview = world.edit(|spec| spec.nodes.retain(|name, _| !["w3", "w4"].contains(&&**name)));
    assert_eq!(preview.confirm[&Allowance::Removal].len(), 2);
    world.run_for(60);
    assert!(world.hosts["w3"].runs(KUBELET) && waits(&world, "allows no eviction"));
    assert!(world.observed.peers(&world.plans().active).pod_ranges.contains_key(&range));
    world.host("w3").undrainable = false;
    finish(&mut world);
    assert!(!world.observed.peers(&world.plans().active).pod_ranges.contains_key(&range));
    assert!(world.former["w3"].drained && world.former["w4"].records.is_empty());
}

#[test]
fn a_node_that_cannot_be_reached_needs_force() {
    let mut world = World::installed(&spec(0, 1, 2));
    kill(&mut world, "w2");
    let spec = without(&world, "w2");
    let refusals = world.draft(&spec, &Scope::default()).preview.refusals;
    assert!(matches!(&refusals[..], [it] if it.fix.contains("--force")), "{refusals:?}");
    assert!(world.submit(world.draft(&spec, &forced())).confirm.contains_key(&Allowance::Removal));
    finish(&mut world);
}

#[test]
fn a_node_that_dies_while_it_leaves_can_be_forced_out() {
    let mut world = World::installed(&spec(0, 1, 2));
    world.apply(&without(&world, "w2"));
    kill(&mut world, "w2");
    assert!(waits(&world, "towline node remove w2 --force"));
    world.order(&Procedure::Remove(departure("w2", true))).unwrap();
    finish(&mut world);
}

#[test]
fn a_dead_member_goes_before_its_successor_joins() {
    let mut world = World::installed(&stacked(3));
    kill(&mut world, "cp1");
    let mut spec = stacked(5);
    spec.nodes.retain(|name, _| !["cp1", "cp5"].contains(&&**name));
    join_missing(&mut world, &spec);
    assert_eq!(world.submit(world.draft(&spec, &forced())).refusals, []);
    finish(&mut world);
    assert_eq!(world.etcd.changes, ["-cp1", "+cp4"]);
}

#[test]
fn roles_come_off_a_node_that_stays_and_go_back_on() {
    let mut world = World::installed(&stacked(3));
    let groups = |names: &[&str]| names.iter().map(|it| it.parse().unwrap()).collect();
    let preview = world.edit(|spec| {
        spec.nodes.get_mut("cp2").unwrap().groups = groups(&["etcd"]);
        spec.nodes.get_mut("cp3").unwrap().groups = groups(&["kube_node"]);
        spec.nodes.get_mut("w1").unwrap().groups = groups(&["kube_node", "etcd"]);
    });
    assert!(preview.confirm.contains_key(&Allowance::Removal));
    world.run_to(Complete);
    assert_settled(&world);
    assert!(world.hosts["cp2"].drained && !world.hosts["cp3"].drained);
    world.apply(&stacked(3));
    world.run_to(Complete);
    assert_settled(&world);
    assert_eq!(world.etcd.changes, ["+w1", "-cp3", "+cp3", "-w1"]);
}

#[test]
fn only_a_host_that_ails_is_replaced_without_force() {
    let mut world = World::installed(&stacked(3));
    let replace = |force| Procedure::Replace(departure("cp1", force));
    assert!(world.order(&replace(false)).unwrap_err().problem.contains("its agent is connected"));
    world.host("cp1").frozen = true;
    world.run_for(2);
    assert!(world.order(&replace(false)).unwrap_err().problem.contains("finds it Ready"));
    assert!(world.order(&replace(true)).unwrap().warnings.iter().any(|it| it.contains("token create")));
}

#[test]
fn a_dead_host_is_replaced_at_another_address() {
    let mut world = World::installed(&stacked(3));
    let old = world.observed.ledger.nodes["cp1"].address;
    kill(&mut world, "cp1");
    world.order(&Procedure::Replace(departure("cp1", false))).unwrap();
    world.run_for(30);
    assert!(world.etcd.changes == ["-cp1"] && waits(&world, "it has not joined"));
    world.join(&name("p1"), Some("kube_node"));
    world.join(&name("cp1"), None);
    finish(&mut world);
    assert_eq!(world.observed.ledger.nodes["p1"].address, old);
    assert_eq!(world.etcd.changes, ["-cp1", "+cp1"]);
}

#[test]
fn a_host_that_dies_in_its_turn_is_replaced_and_the_upgrade_goes_on() {
    for step in [ETCD, APISERVER, KUBELET] {
        let mut world = World::installed(&stacked(3));
        world.edit(|spec| {
            (spec.kubernetes.version, spec.downloads.versions.etcd) = (version("1.34.3"), version("3.6.14"))
        });
        world.run_until(|world| world.hosts["cp2"].restarts.contains(&step.into()));
        kill(&mut world, "cp2");
        world.run_for(20);
        assert_eq!(world.order(&Procedure::Replace(departure("cp2", false))).unwrap().refusals, []);
        world.run_for(20);
        world.join(&name("cp2"), None);
        finish(&mut world);
        assert_eq!(world.observed.ledger.floors.values().map(|it| it.minor).collect::<Vec<_>>(), [6, 34]);
    }
}

#[test]
fn a_lone_member_is_never_replaced_by_an_empty_one() {
    let mut world = World::installed(&stacked(1));
    kill(&mut world, "cp1");
    let preview = world.order(&Procedure::Replace(departure("cp1", false))).unwrap();
    assert!(preview.warnings.iter().any(|it| it.contains("towline etcd restore")));
    world.join(&name("cp1"), None);
    world.run_for(30);
    assert!(!world.hosts["cp1"].records.contains_key(ETCD) && waits(&world, "towline etcd restore"));
}

#[test]
fn members_that_an_older_ledger_lacks_are_learnt_from_etcd() {
    let mut world = World::installed(&stacked(3));
    world.observed.ledger.etcd.as_mut().unwrap().members.retain(|name, _| **name == *"cp1");
    world.apply(&stacked(3));
    finish(&mut world);
    assert_eq!(world.etcd.changes, [""; 0]);
}

#[test]
fn members_do_not_go_in_a_minor_upgrade_or_under_a_limit() {
    let (world, mut spec) = (World::installed(&stacked(3)), stacked(1));
    let limit = Scope { limit: ["w1".into()].into(), ..Scope::default() };
    assert!(world.draft(&spec, &limit).preview.refusals[0].fix.contains("no --only or --limit"));
    spec.kubernetes.version = version("1.34.3");
    assert!(world.draft(&spec, &Scope::default()).preview.refusals[0].fix.contains("in another"));
}

fn with_pool(seconds: u32) -> World {
    let mut spec = stacked(1);
    spec.groups.insert("spot".parse().unwrap(), Group { forget_after_seconds: Some(seconds), ..Group::default() });
    let mut world = World::installed(&spec);
    world.join(&name("p1"), Some("spot"));
    finish(&mut world);
    world
}

#[test]
fn a_pool_node_that_is_gone_is_forgotten_with_no_plan_and_its_name_and_range_are_reused() {
    let mut world = with_pool(60);
    let (range, steps) = (world.observed.ledger.nodes["p1"].pod_range, world.plans().active.digests());
    kill(&mut world, "p1");
    world.run_for(50);
    world.restart_controller();
    world.run_for(50);
    assert!(world.observed.ledger.nodes.contains_key("p1"), "time that the controller did not see has counted");
    world.run_for(20);
    assert!(!world.kube.contains_key("p1") && !world.plans().active.targets.contains_key(&Target::Node(name("p1"))));
    world.enrol(&name("spare"));
    world.join(&name("p1"), Some("spot"));
    finish(&mut world);
    assert_eq!((world.history.len(), world.observed.ledger.nodes["p1"].pod_range), (1, range));
    assert_ne!(world.plans().active.digests(), steps);
}

#[test]
fn a_pool_node_stays_while_it_is_ready_or_kubernetes_cannot_say() {
    type Outage = fn(&mut World);
    let outages: [(u32, Outage); 3] = [
        (10, |world| world.host("p1").frozen = true),
        (10, |world| ["cp1", "p1"].into_iter().for_each(|it| kill(world, it))),
        (0, |world| kill(world, "p1")),
    ];
    for (seconds, outage) in outages {
        let mut world = with_pool(seconds);
        outage(&mut world);
        world.run_for(60);
        assert!(world.observed.ledger.nodes.contains_key("p1"));
    }
}

#[test]
fn a_pool_node_is_removed_by_command_and_a_spec_node_is_not() {
    let mut world = with_pool(0);
    assert!(world.order(&Procedure::Remove(departure("w1", true))).unwrap_err().problem.contains("in the spec"));
    assert!(world.order(&Procedure::Remove(departure("p1", false))).unwrap().confirm.contains_key(&Allowance::Removal));
    finish(&mut world);
    assert!(world.former["p1"].drained && !world.plans().active.header.partial);
}

#[test]
fn a_worker_that_no_longer_fits_the_network_can_be_removed() {
    let mut spec = spec(0, 1, 2);
    spec.network.mtu = Some(1400);
    let mut world = World::installed(&spec);
    let w2 = world.observed.ledger.nodes.get_mut("w2").unwrap();
    w2.host.mtus.insert(w2.address, 1300);
    assert!(world.draft(&spec, &Scope::default()).preview.is_refused());
    world.apply(&without(&world, "w2"));
    finish(&mut world);
}
