//! Random fleets, operations and failures. `SEEDS=100..200` tries others.

use towline_plan::{
    advance::advance,
    catalogue::Product,
    operation::{Departure, Procedure, Scope},
    render::{APISERVER, ETCD, KUBELET},
    spec::{Gate, Group, Limit, Spec},
    view::RolloutPhase,
};
use towline_proto::NodeName;

use crate::{
    members::assert_settled,
    world::{World, fleet},
};

/// SplitMix64, so that a seed means the same for ever.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mix = |x: u64, shift: u32, factor| (x ^ x >> shift).wrapping_mul(factor);
        (mix(mix(mix(self.0, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1) % bound as u64) as usize
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    fn limit(&mut self) -> Limit {
        self.pick(&[Limit::Count(1), Limit::Count(2), Limit::Count(4), Limit::Percent(50), Limit::Percent(100)])
    }

    fn node(&mut self, world: &World) -> NodeName {
        self.pick(&Vec::from_iter(world.hosts.keys())).clone()
    }
}

fn random_spec(dice: &mut Dice) -> Spec {
    let mut spec =
        fleet::spec(dice.pick(&[0, 0, 0, 1, 3, 5]), dice.pick(&[1, 2, 3, 3]), dice.pick(&[1, 2, 3, 4, 6, 12]));
    spec.rollout.max_unavailable = dice.limit();
    spec.rollout.max_unavailable_per_zone = Some(dice.limit());
    spec.groups.insert("db".parse().unwrap(), Group { max_unavailable: Some(dice.limit()), ..Group::default() });
    let gate = Gate { image: "check".into(), command: vec!["true".into()], namespace: None, service_account: None };
    let gates = &mut spec.rollout.gates;
    (gates.before, gates.after) = (dice.pick(&[None, Some(gate.clone())]), dice.pick(&[None, Some(gate)]));
    for node in spec.nodes.values_mut().filter(|it| it.has_kubelet()) {
        node.labels.insert(spec.rollout.zone_label.clone(), dice.pick(&["a", "b"]).into());
        node.groups.extend((dice.below(2) == 0).then(|| "db".parse().unwrap()));
    }
    spec
}

/// Some of these are refused, which is part of the test.
fn change(world: &mut World, dice: &mut Dice) {
    let (mut spec, mut scope) = (world.spec(), Scope::default());
    for _ in 0..=dice.below(2) {
        let minor = spec.kubernetes_or_newest().minor;
        let near: Vec<_> = Product::Kubelet.versions().into_iter().filter(|it| it.minor.abs_diff(minor) < 2).collect();
        match dice.below(8) {
            0..3 => spec.kubernetes.version = Some(dice.pick(&near)),
            3 => spec.downloads.versions.etcd = Some(dice.pick(&Product::Etcd.versions())),
            4 => spec.downloads.versions.containerd = Some(dice.pick(&Product::Containerd.versions())),
            5 => fleet::set_flag(&mut spec.components.apiserver, "v", dice.below(9)),
            _ => fleet::set_flag(&mut spec.components.kubelet, "v", dice.below(9)),
        }
    }
    scope.limit.extend((dice.below(10) == 0).then(|| dice.node(world).to_string()));
    world.submit(world.draft(&spec, &scope));
}

fn mend(world: &mut World) {
    for host in world.hosts.values_mut() {
        (host.down, host.rejects, host.sick) = (None, None, None);
        (host.frozen, host.undrainable, host.fails_gates) = (false, false, false);
    }
}

fn event(world: &mut World, dice: &mut Dice) {
    let node = dice.node(world);
    match dice.below(100) {
        0..2 => change(world, dice),
        2 => _ = world.submit(world.draft_rollback(1 + dice.below(world.history.len()) as u64)),
        3 => world.pause(),
        4 => world.abort(),
        5 => world.skip(&node),
        6..16 => world.resume(),
        16..18 => world.restart_controller(),
        18..20 => _ = world.hosts.get_mut(&node).unwrap().down.get_or_insert(world.now.monotonic),
        20 => world.host(&node).frozen = true,
        21..25 => world.host(&node).rejects = Some(dice.pick(&[ETCD, APISERVER, KUBELET, "kube-proxy", "containerd"])),
        25..27 => world.host(&node).undrainable = true,
        27..33 => mend(world),
        33..36 => world.sleep(dice.pick(&[30, 200])),
        36 => world.host(&node).sick = Some(dice.pick(&[KUBELET, "containerd"])),
        37..39 => world.host(&node).fails_gates = true,
        _ if matches!(world.phase(), RolloutPhase::Complete | RolloutPhase::RolledBack) => change(world, dice),
        _ => {}
    }
}

fn join_missing(world: &mut World) {
    let missing = Vec::from_iter(world.spec().nodes.into_keys().filter(|it| !world.hosts.contains_key(it)));
    missing.iter().for_each(|name| world.join(name, None));
}

/// Besides the usual: other fleets, and hosts that are given up for dead where etcd can spare them.
fn turnover(world: &mut World, dice: &mut Dice) {
    let node = dice.node(world);
    let seats = world.etcd.seats.values();
    let is_spare = seats.clone().all(|it| it.node != node)
        || seats.len() > 2 && seats.clone().all(|it| it.votes && world.observed.ledger.is_voter(&it.node));
    match dice.below(40) {
        _ if world.observed.rollout.last_good.is_none() => event(world, dice),
        0 => {
            let nodes = random_spec(dice).nodes;
            world.submit(world.draft(&Spec { nodes, ..world.spec() }, &Scope::default()));
        }
        1 if is_spare => {
            let is_listed = world.spec().nodes.contains_key(&node);
            let order = if is_listed { Procedure::Replace } else { Procedure::Remove };
            _ = world.order(&order(Departure { node, force: true }));
        }
        2..8 => join_missing(world),
        _ => event(world, dice),
    }
}

fn live_through(seed: u64, event: fn(&mut World, &mut Dice)) {
    let mut dice = Dice(seed);
    let spec = random_spec(&mut dice);
    let mut world = World::enrolled(&spec);
    world.leader = Some(dice.node(&world));
    world.apply(&spec);
    // Now and then the trouble starts during the install.
    let calm = dice.below(4) > 0;
    while calm && world.phase() != RolloutPhase::Complete {
        assert!(world.now.monotonic.as_secs() < 600, "the install is stuck: {:?}", world.waiting);
        if dice.below(10) == 0 {
            world.restart_controller();
        }
        world.tick(|| dice.below(8) > 0);
    }
    for _ in 0..150 {
        event(&mut world, &mut dice);
        world.tick(|| dice.below(8) > 0);
    }

    mend(&mut world);
    // Failures that are still on their way may stop the rollout once more.
    world.run_for(5);
    world.apply(&world.spec());
    world.run_for(10);
    join_missing(&mut world);
    world.run_to(RolloutPhase::Complete);
    assert_settled(&world);
    assert!(world.kube.values().all(|it| it.ready && !it.cordoned && !it.outdated), "{:?}", world.kube);
    for (name, steps) in world.plans().active.nodes() {
        let running = world.hosts[name].records.values().map(|it| it.running.clone());
        assert!(running.eq(steps.values().map(|it| it.digest().to_string())), "{name} does not run the plan");
    }
    let last = advance(world.plans(), &world.observed, world.now);
    assert!(last.actions.is_empty() && last.errands.is_empty() && last.waiting.is_empty(), "{last:?}");
    assert!(world.draft(&world.spec(), &Scope::default()).preview.changes_nothing());
}

#[test]
fn promises_hold_through_random_operations_and_failures() {
    try_seeds(event);
}

#[test]
fn promises_hold_while_nodes_come_and_go() {
    try_seeds(turnover);
}

fn try_seeds(event: fn(&mut World, &mut Dice)) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let fails = |&seed: &u64| {
        std::panic::catch_unwind(|| live_through(seed, event)).inspect_err(|_| eprintln!("seed {seed}")).is_err()
    };
    let failed: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
