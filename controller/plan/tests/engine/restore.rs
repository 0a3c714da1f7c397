//! Restoring and defragmenting etcd.

use std::collections::BTreeSet;

use towline_plan::{
    Target,
    advance::Urgency,
    ledger::KeySet,
    operation::{Defragmentation, Departure, Procedure, Restore},
    render::{APISERVER, ETCD, KUBELET},
    snapshot::{Cause, Contents, Snapshot},
    view::{Alarm, Allowance, ChangeKind, Preview, RolloutPhase, Status},
};
use towline_proto::{Digest, Tier};

use crate::world::{
    World,
    fleet::{name, set_flag, spec, version},
};

fn snapshot() -> Snapshot {
    let encryption_keys = [1].into();
    let contents = Contents {
        plan: 1,
        generation: 0,
        etcd_minor: 5,
        kubernetes_minor: 33,
        encryption_keys,
        objects: 500,
        peak: None,
    };
    Snapshot {
        number: 7,
        cause: Cause::Scheduled,
        taken: 0,
        bytes: 1,
        sha256: Digest::of("data"),
        contents: Some(contents),
    }
}

fn restoring(snapshot: Snapshot, without: &[&str]) -> Procedure {
    Procedure::Restore(Restore { snapshot, without: without.iter().copied().map(name).collect() }.into())
}

#[track_caller]
fn order(world: &mut World, procedure: &Procedure) -> Preview {
    let preview = world.order(procedure).unwrap();
    assert_eq!(preview.refusals, []);
    preview
}

fn without_quorum() -> World {
    let mut world = World::installed(&spec(0, 3, 1));
    ["cp1", "cp2"].into_iter().for_each(|node| world.host(node).sick = Some(ETCD));
    world.run_for(3);
    world
}

/// No host takes a snapshot's data while a connected one runs etcd or an API server, and no two histories run at once.
fn keeps_histories_apart(world: &World) {
    let connected = || world.hosts.values().filter(|host| host.is_connected());
    let running: BTreeSet<_> = connected().filter(|host| host.runs(ETCD)).map(|host| host.restored.last()).collect();
    assert!(running.len() <= 1, "{running:?} run side by side");
    if world.observed.ledger.data.restore.as_ref().is_some_and(|it| it.filling) {
        assert!(!connected().any(|host| host.runs(ETCD) || host.runs(APISERVER)));
    }
}

#[track_caller]
fn finish(world: &mut World) {
    world.run_until(|world| {
        keeps_histories_apart(world);
        world.phase() == RolloutPhase::Complete
    });
    assert_eq!(world.observed.ledger.data.restore, None);
    for member in world.observed.ledger.etcd.as_ref().unwrap().members.keys() {
        assert!(
            world.hosts[member].serves(ETCD) && world.observed.assigned[member].assignment.steps[ETCD].permit.is_none()
        );
    }
}

fn advice(world: &World) -> String {
    let status = Status::new("prod".parse().unwrap(), world.plans.as_ref(), &world.observed, &[].into());
    status.etcd.problems.iter().map(|it| format!("{}: {}\n", it.problem, it.fix)).collect()
}

#[test]
fn a_cluster_with_no_quorum_is_restored_by_one_order() {
    let mut world = without_quorum();
    assert!(advice(&world).contains("lost its quorum") && advice(&world).contains("`towline etcd restore`"));
    let old = world.observed.ledger.etcd.clone().unwrap();
    let preview = order(&mut world, &restoring(snapshot(), &[]));
    let kinds: Vec<_> = preview.passes.iter().map(|pass| pass.groups[0].changes[0].kind).collect();
    assert_eq!(kinds, [ChangeKind::Stop, ChangeKind::Restore, ChangeKind::Start, ChangeKind::Update]);
    assert_eq!(Vec::from_iter(preview.confirm.keys()), [&Allowance::OneWay]);
    assert!(preview.warnings.iter().any(|it| it.contains("the API is down")));

    world.run_until(|world| !world.hosts["cp1"].restored.is_empty());
    let permit = world.observed.assigned["cp1"].assignment.steps[ETCD].permit.clone().unwrap();
    let command = permit.restore.unwrap().command.join(" ");
    assert!(
        command.starts_with("/opt/towline/etcdutl/3.5.32-") && command.contains("--bump-revision=1000000000"),
        "{command}"
    );
    world.run_until(|world| world.observed.applied.values().all(|it| !it.healthy));
    world.kube.remove("w1");
    finish(&mut world);

    let new = world.observed.ledger.etcd.clone().unwrap();
    assert!(new.token != old.token && new.members == old.members);
    assert!(new.members.keys().all(|member| world.hosts[member].restored == [permit.id.clone()]));
    assert!(world.observed.applied.values().all(|it| it.healthy) && world.kube["w1"].step.is_some());
    assert!(world.grants.iter().all(|(_, turn)| turn.tier == Tier::Node));
    assert!(world.hosts["w1"].restarts.contains(&KUBELET.into()));
    assert_eq!(advice(&world), "");
    assert!(world.draft(&world.spec(), &Default::default()).preview.changes_nothing());
}

#[test]
fn a_restore_outlasts_restarts_of_the_controller_slow_messages_and_being_ordered_again_at_any_moment() {
    for moment in 0..30 {
        let mut world = without_quorum();
        order(&mut world, &restoring(snapshot(), &[]));
        let mut count = moment;
        for _ in 0..moment {
            world.tick(|| {
                count += 1;
                count % 7 != 0
            });
            keeps_histories_apart(&world);
        }
        world.restart_controller();
        world.run_for(1);
        if moment % 2 == 0 {
            order(&mut world, &restoring(snapshot(), &[]));
        }
        finish(&mut world);
        let last: BTreeSet<_> = ["cp1", "cp2", "cp3"].map(|node| world.hosts[node].restored.last().unwrap()).into();
        assert_eq!(last.len(), 1, "at {moment}");
    }
}

#[test]
fn a_grant_that_is_stuck_in_an_upgrade_does_not_hold_up_a_restore() {
    for tier in [Tier::Etcd, Tier::ApiServer, Tier::Node] {
        let mut world = World::installed(&spec(0, 3, 2));
        world.edit(|spec| {
            spec.kubernetes.version = version("1.34.3");
            set_flag(&mut spec.components.etcd, "quota-backend-bytes", 1 << 30);
        });
        world.run_until(|world| world.grants.iter().any(|(_, turn)| turn.tier == tier));
        ["cp1", "cp2"].into_iter().for_each(|node| world.host(node).sick = Some(ETCD));
        world.run_for(10);
        let spec = world.spec();
        let preview = order(&mut world, &restoring(snapshot(), &[]));
        assert!(preview.warnings.iter().any(|it| it.contains("`towline apply`")), "{tier:?}");
        finish(&mut world);
        world.apply(&spec);
        world.run_to(RolloutPhase::Complete);
    }
}

#[test]
fn a_member_that_was_off_is_no_member_afterwards_and_loses_its_etcd_when_it_is_back() {
    let mut world = World::installed(&spec(0, 3, 1));
    let now = world.now.monotonic;
    ["cp1", "cp2"].into_iter().for_each(|node| world.host(node).down = Some(now));
    world.run_for(10);
    let refusal = world.order(&restoring(snapshot(), &["cp2"])).unwrap_err();
    assert!(refusal.problem.contains("cp1") && refusal.fix.contains("--without cp2,cp1"), "{refusal:?}");
    assert!(world.order(&restoring(snapshot(), &["cp1", "cp2", "cp3"])).is_err());
    assert!(world.order(&restoring(snapshot(), &["cp1", "cp2", "w1"])).is_err());

    order(&mut world, &restoring(snapshot(), &["cp1", "cp2"]));
    finish(&mut world);
    let ledger = &world.observed.ledger;
    assert_eq!(Vec::from_iter(ledger.etcd.as_ref().unwrap().members.keys()), [&name("cp3")]);
    assert_eq!(world.plans().active.peers(ledger).api_servers, [format!("{}:6443", ledger.nodes["cp3"].address)]);
    world.host("cp1").down = None;
    world.run_for(1);
    assert!(!world.hosts["cp1"].records.contains_key(ETCD) && world.hosts["cp1"].restored.is_empty());

    world.host("cp2").down = None;
    world.run_for(5);
    world.apply(&world.spec());
    world.run_to(RolloutPhase::Complete);
    assert_eq!(world.observed.ledger.etcd.as_ref().unwrap().members.len(), 3);
}

#[test]
fn the_only_member_is_replaced_and_its_new_host_gets_the_snapshot() {
    let mut world = World::installed(&spec(0, 1, 1));
    world.host("cp1").down = Some(world.now.monotonic);
    world.run_for(2);
    order(&mut world, &Procedure::Replace(Departure { node: name("cp1"), force: false }));
    world.join(&name("cp1"), None);
    world.run_for(30);
    order(&mut world, &restoring(snapshot(), &[]));
    finish(&mut world);
    assert!(world.hosts["cp1"].restored.len() == 1 && world.hosts["cp1"].serves(APISERVER) && world.kube["cp1"].ready);
}

#[test]
fn the_node_of_a_host_that_has_left_since_the_snapshot_is_deleted_again() {
    let mut world = World::installed(&spec(0, 1, 2));
    let then = world.kube.clone();
    world.apply(&spec(0, 1, 1));
    world.run_to(RolloutPhase::Complete);
    order(&mut world, &restoring(snapshot(), &[]));
    world.run_until(|world| !world.hosts["cp1"].restored.is_empty());
    world.kube = then;
    finish(&mut world);
    assert_eq!(Vec::from_iter(world.kube.keys()), ["cp1", "w1"]);
}

#[test]
fn a_damaged_snapshot_stops_nothing_and_the_restore_can_be_cancelled() {
    let mut world = World::installed(&spec(0, 3, 1));
    assert!(world.order(&Procedure::CancelRestore).is_err());
    order(&mut world, &restoring(Snapshot { sha256: Digest::of("damaged"), ..snapshot() }, &[]));
    world.run_for(10);
    assert!(
        world.waiting[&Target::Cluster].iter().any(|it| it.urgency == Urgency::Fatal && it.next.contains("--cancel"))
    );
    order(&mut world, &Procedure::CancelRestore);
    finish(&mut world);
    assert!(world.hosts.values().all(|host| host.restarts.is_empty()));
}

#[test]
fn only_a_restore_or_its_cancellation_starts_what_a_restore_has_stopped() {
    let mut world = World::installed(&spec(0, 3, 1));
    order(&mut world, &restoring(snapshot(), &[]));
    world.run_until(|world| world.observed.assigned["cp1"].assignment.steps[ETCD].one_way);
    world.abort();
    world.run_for(10);
    world.apply(&world.spec());
    world.run_for(10);
    assert!(world.hosts.values().all(|host| !host.runs(ETCD) && !host.runs(APISERVER) && host.restored.is_empty()));
    assert!(world.waiting[&Target::Cluster][0].reason.contains("left unfinished"));
    order(&mut world, &Procedure::CancelRestore);
    finish(&mut world);
    assert_eq!(world.observed.ledger.data.generation, 0);

    order(&mut world, &restoring(snapshot(), &[]));
    let stop = world.observed.rollout.plan;
    world.run_until(|world| world.observed.ledger.data.generation == 1);
    assert!(world.order(&Procedure::CancelRestore).is_err());
    finish(&mut world);
    assert!(world.draft_rollback(stop).preview.is_refused());
    let rollback = world.draft_rollback(1).preview;
    assert!(!rollback.is_refused() && rollback.passes[0].groups.iter().all(|it| it.tier == Some(Tier::Node)));
}

#[test]
fn the_keys_of_an_older_snapshot_decrypt_again_and_do_not_encrypt() {
    for (contents, expected) in [(snapshot().contents, vec![1, 3]), (None, vec![1, 2, 3])] {
        let mut world = World::enrolled(&spec(0, 1, 0));
        world.observed.ledger.keys.encryption =
            KeySet { signer: 3, trusted: [(3, String::new())].into(), ..KeySet::default() };
        world.apply(&spec(0, 1, 0));
        world.run_to(RolloutPhase::Complete);
        order(&mut world, &restoring(Snapshot { contents, ..snapshot() }, &[]));
        finish(&mut world);
        let keys = &world.observed.ledger.keys.encryption;
        assert_eq!((keys.signer, Vec::from_iter(keys.trusted.keys().copied())), (3, expected));
    }
}

#[test]
fn a_snapshot_that_this_release_cannot_read_is_refused() {
    let mut world = World::installed(&spec(0, 1, 0));
    for (etcd_minor, kubernetes_minor, culprit) in
        [(6, 33, "etcd 3.6"), (5, 34, "Kubernetes 1.34"), (5, 31, "Kubernetes 1.31")]
    {
        let contents = snapshot().contents.map(|it| Contents { etcd_minor, kubernetes_minor, ..it });
        let refusal = world.order(&restoring(Snapshot { contents, ..snapshot() }, &[])).unwrap_err();
        assert!(refusal.problem.contains(culprit), "{refusal:?}");
    }
}

#[test]
fn members_are_defragmented_in_turns_with_the_leader_last_and_never_while_another_is_down() {
    let mut world = World::installed(&spec(0, 3, 1));
    world.leader = Some(name("cp1"));
    world.host("cp3").down = Some(world.now.monotonic);
    world.run_for(10);
    order(&mut world, &Procedure::Defragment(Defragmentation { id: "1".into() }));
    world.run_for(30);
    assert!(world.hosts.values().all(|host| host.tasks.is_empty()));
    world.host("cp3").down = None;
    world.run_to(RolloutPhase::Complete);
    assert_eq!(Vec::from_iter(world.grants.iter().map(|(node, _)| &**node))[2..], ["cp1", "cp1"]);
    assert_eq!(world.hosts["cp1"].tasks, ["defrag-1", "disarm-1"]);
    assert!(world.hosts.values().all(|host| host.restarts.is_empty()));
}

#[test]
fn a_defragmentation_cuts_into_a_rollout_only_when_etcd_is_full() {
    let mut world = World::installed(&spec(0, 3, 1));
    world.host("w1").frozen = true;
    world.edit(|spec| set_flag(&mut spec.components.kubelet, "v", 4));
    world.run_for(60);
    let defragment = Procedure::Defragment(Defragmentation { id: "1".into() });
    assert!(world.order(&defragment).unwrap_err().problem.contains("has not completed"));
    world.observed.etcd.alarms.insert(Alarm::NoSpace);
    assert!(advice(&world).contains("`towline etcd defrag`"));
    order(&mut world, &defragment);
    world.run_until(|world| world.hosts["cp1"].tasks.len() == 2);
    assert!(world.plans().last().header.partial);
}
