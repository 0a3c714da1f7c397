//! Rotations. After every event, whatever any process presents or writes is accepted by every other.

use std::collections::{BTreeMap, BTreeSet};

use towline_plan::{
    advance::{Duty, State},
    ledger::{KeyName, KeyPhase, KeySet},
    operation::{Procedure, Rotation, Scope},
    render::{APISERVER, keys::RESTARTS},
    spec::Fault,
    view::{Preview, RolloutPhase},
};
use towline_proto::{Step, file::Source, resource::Kind};

use crate::world::{
    World,
    fleet::{name, set_flag, spec},
};

/// Each public half is its own generation, on a line.
fn generation(number: u64) -> KeySet {
    KeySet { signer: number, trusted: [(number, format!("{number}\n"))].into(), ..KeySet::default() }
}

fn installed() -> World {
    let spec = spec(0, 3, 2);
    let mut world = World::enrolled(&spec);
    KeyName::ALL.into_iter().for_each(|name| *world.observed.ledger.keys.get_mut(name) = generation(1));
    world.apply(&spec);
    world.run_to(RolloutPhase::Complete);
    world
}

/// As the server does, it makes a key for each that is not being rotated.
fn order(world: &mut World, names: &[KeyName], force: bool) -> Result<Preview, Fault> {
    let sets = names.iter().map(|&name| (name, world.observed.ledger.keys.get(name)));
    let incoming = sets.filter(|(_, set)| set.phase().is_none()).map(|(name, set)| (name, generation(set.signer + 1)));
    let rotation = Rotation { names: names.iter().copied().collect(), force, incoming: incoming.collect() };
    world.order(&Procedure::Rotate(rotation))
}

#[derive(Default)]
struct Uses {
    signing: BTreeSet<u64>,
    accepting: BTreeSet<BTreeSet<u64>>,
}

fn note(step: &Step, uses: &mut BTreeMap<KeyName, Uses>) {
    step.credentials().for_each(|it| _ = uses.entry(it.authority().into()).or_default().signing.insert(it.signer));
    for (name, kind) in KeyName::ALL.into_iter().flat_map(|name| step.kinds().map(move |kind| (name, kind))) {
        let (Kind::File(file), uses) = (kind, uses.entry(name).or_default()) else { continue };
        let trust = if name == KeyName::ServiceAccount { "/sa.pub".into() } else { format!("/{name}.crt") };
        match file.source.as_ref().unwrap() {
            Source::Text(text) if file.path.ends_with(&trust) => {
                uses.accepting.insert(text.lines().map(|line| line.parse().unwrap()).collect());
            }
            Source::Secret(secret) if secret.name == name.as_str() => {
                uses.signing.insert(secret.generation);
                let read = secret.pieces.iter().map(|it| it.generation).chain([secret.generation]);
                uses.accepting.extend((name == KeyName::Encryption).then(|| read.collect()));
            }
            _ => {}
        }
    }
}

/// Of all that runs, is being started, or would run if its host had power.
fn uses(world: &World) -> BTreeMap<KeyName, Uses> {
    let mut uses = BTreeMap::new();
    for record in world.hosts.values().flat_map(|host| host.records.values()) {
        let digests = [&record.running].into_iter().chain(record.intent.as_ref().map(|slot| &slot.digest));
        digests.filter_map(|digest| world.observed.step(digest)).for_each(|step| note(step, &mut uses));
    }
    uses
}

#[track_caller]
fn all_accept_each_other(world: &World) {
    for (name, Uses { signing, accepting }) in uses(world) {
        assert!(!signing.is_empty() && !accepting.is_empty(), "nothing uses {name}");
        assert!(accepting.iter().all(|it| it.is_superset(&signing)), "{name}: {signing:?} meets {accepting:?}");
    }
}

#[track_caller]
fn run_until(world: &mut World, done: impl Fn(&World) -> bool) {
    world.run_until(|world| {
        all_accept_each_other(world);
        done(world)
    });
}

#[track_caller]
fn complete(world: &mut World) {
    run_until(world, |world| world.phase() == RolloutPhase::Complete);
}

#[track_caller]
fn is_wholly_on(world: &World, number: u64, names: &[KeyName]) {
    for &name in names {
        assert_eq!(*world.observed.ledger.keys.get(name), generation(number), "{name}");
        assert_eq!(uses(world)[&name].accepting, [[number].into()].into(), "{name}");
    }
}

fn says(world: &World, words: &str) -> bool {
    world.waiting.values().flatten().any(|it| it.reason.contains(words))
}

fn restarts_of_coredns(world: &World) -> usize {
    let versions = world.history.iter().flat_map(|plan| plan.cluster_steps().filter(|step| step.name == "coredns"));
    let marked =
        versions.filter(|step| step.kinds().any(|it| matches!(it, Kind::Object(it) if it.json.contains(RESTARTS))));
    marked.map(|step| step.digest()).collect::<BTreeSet<_>>().len()
}

#[test]
fn all_keys_share_three_passes_with_a_stop_for_kubeconfigs() {
    let world = &mut installed();
    assert_eq!(order(world, &KeyName::ALL, false).unwrap().passes.len(), 1);
    assert_eq!(world.observed.ledger.keys.kubernetes.signer_for_people(), 1);
    complete(world);
    let kubernetes = &world.observed.ledger.keys.kubernetes;
    assert_eq!((kubernetes.signer, kubernetes.signer_for_people(), restarts_of_coredns(world)), (1, 2, 1));

    let preview = order(world, &KeyName::ALL, false).unwrap();
    assert!(preview.passes[0].groups.is_empty() && preview.confirm.is_empty(), "{preview:?}");
    complete(world);
    is_wholly_on(world, 2, &KeyName::ALL);
    assert_eq!(world.host("cp1").restarts.iter().filter(|it| *it == APISERVER).count(), 3);
    assert_eq!(restarts_of_coredns(world), 2);
    assert!(world.draft(&world.spec(), &Scope::default()).preview.changes_nothing());
}

#[test]
fn the_etcd_ca_alone_touches_no_worker_and_no_pod() {
    let world = &mut installed();
    assert_eq!(order(world, &[KeyName::EtcdCa], false).unwrap().passes.len(), 3);
    complete(world);
    is_wholly_on(world, 2, &[KeyName::EtcdCa]);
    is_wholly_on(world, 1, &[KeyName::KubernetesCa, KeyName::Encryption]);
    assert_eq!((restarts_of_coredns(world), world.host("w1").restarts.len()), (0, 0));
}

#[test]
fn a_skipped_node_holds_the_signer_back_until_it_has_caught_up() {
    let world = &mut installed();
    world.host("w2").frozen = true;
    order(world, &[KeyName::KubernetesCa], true).unwrap();
    world.skip(&name("w2"));
    run_until(world, |world| says(world, "w2 was skipped"));
    world.run_for(100);
    assert_eq!(world.observed.ledger.keys.kubernetes.phase(), Some(KeyPhase::Trust));

    world.host("w2").frozen = false;
    order(world, &[], true).unwrap();
    complete(world);
    is_wholly_on(world, 2, &[KeyName::KubernetesCa]);
}

#[test]
fn force_passes_pods_by_and_never_a_secret_under_the_old_key() {
    let world = &mut installed();
    world.stuck_duty = Some(|duty| matches!(duty, Duty::AwaitPods { .. } | Duty::AwaitTokens { .. } | Duty::Rewrite));
    order(world, &KeyName::ALL, false).unwrap();
    complete(world);
    for (force, phase) in [(false, KeyPhase::Trust), (true, KeyPhase::Switch)] {
        order(world, &KeyName::ALL, force).unwrap();
        run_until(world, |world| says(world, "it is stuck"));
        world.run_for(100);
        assert_eq!(world.observed.ledger.keys.encryption.phase(), Some(phase));
    }
    world.stuck_duty = Some(|duty| matches!(duty, Duty::AwaitTokens { .. }));
    complete(world);
    is_wholly_on(world, 2, &KeyName::ALL);
}

#[test]
fn a_rotation_carries_on_from_wherever_it_was_cut_off() {
    for (seconds, way) in (3..150).step_by(13).zip([0, 1, 2].into_iter().cycle()) {
        // Some messages and pieces of work are late.
        let (world, mut events) = (&mut installed(), seconds..);
        order(world, &KeyName::ALL, true).unwrap();
        for _ in 0..seconds {
            world.tick(|| events.next().is_some_and(|event| event % 11 > 0));
            all_accept_each_other(world);
        }
        match way {
            0 => world.abort(),
            1 => world.restart_controller(),
            _ => {
                world.edit(|spec| set_flag(&mut spec.components.apiserver, "v", 2));
                complete(world);
            }
        }
        if !world.observed.ledger.keys.rotating().is_empty() {
            order(world, &KeyName::ALL, true).unwrap();
        }
        complete(world);
        is_wholly_on(world, 2, &KeyName::ALL);
    }
}

#[test]
fn a_pass_that_fails_halts_and_is_not_rolled_back() {
    let world = &mut installed();
    order(world, &KeyName::ALL, true).unwrap();
    run_until(world, |world| world.observed.ledger.keys.etcd.phase() == Some(KeyPhase::Drop));
    world.host("cp2").rejects = Some(APISERVER);
    run_until(world, |world| world.phase() == RolloutPhase::Failed);
    assert!(matches!(world.observed.rollout.state, State::Halted { undo: false, .. }));
    world.host("cp2").rejects = None;
    assert_eq!(order(world, &KeyName::ALL, false).unwrap().passes.len(), 1);
    complete(world);
    is_wholly_on(world, 2, &KeyName::ALL);
}

#[test]
fn no_rollback_brings_a_retired_key_back() {
    let world = &mut installed();
    let mut spec = world.spec();
    set_flag(&mut spec.components.kubelet, "v", 2);
    world.submit(world.draft(&spec, &Scope { limit: ["w1".into()].into(), ..Scope::default() }));
    complete(world);
    assert!(order(world, &KeyName::ALL, true).unwrap_err().problem.contains("only a part"));
    world.apply(&spec);
    complete(world);
    order(world, &KeyName::ALL, true).unwrap();
    complete(world);

    let refusals = world.draft_rollback(2).preview.refusals;
    assert!(refusals.iter().any(|it| it.problem.contains("have been rotated")), "{refusals:?}");
    assert_eq!(world.submit(world.draft_rollback(1)).refusals, []);
    complete(world);
    is_wholly_on(world, 2, &KeyName::ALL);
}

#[test]
fn a_key_that_the_spec_overrides_is_not_rotated() {
    let world = &mut installed();
    world.edit(|spec| set_flag(&mut spec.components.apiserver, "encryption-provider-config", "/etc/kms.yaml"));
    complete(world);
    let fault = order(world, &[KeyName::Encryption], false).unwrap_err();
    assert!(fault.problem.contains("encryption-provider-config"), "{fault:?}");
}
