//! Restarts for new certificates, alone and beside a rollout.

use std::collections::BTreeMap;

use towline_plan::{
    advance::{Blocker, Phase, Urgency, advance},
    ledger::{Amendment, Role},
    operation::Scope,
    render::{APISERVER, CONTROLLER_MANAGER, ETCD, KUBELET},
    spec::{Lifetime, Limit},
    view::{
        self,
        RolloutPhase::{Aborted, Complete, Failed, Paused},
    },
};
use towline_proto::{Loaded, NodeName, Tier};

use crate::world::{World, fleet::*};

const PROXY: &str = "kube-proxy";

fn cluster(workers: usize) -> World {
    World::installed(&spec(0, 3, workers))
}

/// Every host that runs one of these steps reports it stale.
fn go_stale(world: &mut World, steps: &[&str]) {
    let run = format!("{:?}", world.now.monotonic);
    for host in world.hosts.values_mut() {
        let running = steps.iter().filter(|step| host.records.contains_key(**step));
        host.report.stale.extend(running.map(|&step| (step.into(), run.clone())));
    }
}

fn in_flight(world: &World, tier: Tier) -> usize {
    world.observed.assigned.values().filter(|it| it.renewal.as_ref().is_some_and(|it| it.tier == tier)).count()
}

fn is_renewed(world: &World) -> bool {
    world.hosts.values().all(|host| host.report.stale.is_empty())
        && world.observed.assigned.values().all(|it| it.renewal.is_none())
}

fn waits(world: &World) -> BTreeMap<NodeName, Blocker> {
    advance(world.plans(), &world.observed, world.now).renewing
}

fn restarts(world: &World, step: &str) -> usize {
    world.hosts.values().flat_map(|host| &host.restarts).filter(|it| *it == step).count()
}

fn api_servers(world: &World) -> usize {
    world.hosts.values().filter(|host| host.serves(APISERVER)).count()
}

#[test]
fn what_is_stale_restarts_once_within_budgets_while_the_plan_stays_complete() {
    let mut world = cluster(4);
    world.edit(|spec| spec.rollout.max_unavailable = Limit::Count(2));
    world.run_to(Complete);
    for round in 1..=2 {
        go_stale(&mut world, &[APISERVER, CONTROLLER_MANAGER, KUBELET, PROXY]);
        world.run_until(|world| {
            assert_eq!(world.phase(), Complete, "{:?}", world.waiting);
            assert!(api_servers(world) >= 2 && in_flight(world, Tier::Controllers) <= 1);
            assert!(in_flight(world, Tier::Node) <= 2 && world.kube.values().all(|it| !it.cordoned));
            is_renewed(world)
        });
        let counts = [ETCD, APISERVER, CONTROLLER_MANAGER, KUBELET, PROXY].map(|step| restarts(&world, step));
        assert_eq!(counts, [0, 3, 3, 7, 7].map(|count| count * round));
        assert_eq!(world.history.len(), 2);
    }
}

#[test]
fn a_rollout_that_has_stopped_holds_up_no_renewal_and_stays_stopped() {
    for phase in [Paused, Aborted, Failed] {
        let mut world = cluster(2);
        world.host("w2").rejects = Some(KUBELET);
        world.edit(|spec| set_flag(&mut spec.components.kubelet, "v", 4));
        match phase {
            Paused => world.pause(),
            Aborted => world.abort(),
            _ => {}
        }
        world.run_to(phase);
        let grants = world.grants.len();
        go_stale(&mut world, &[APISERVER, KUBELET]);
        world.run_until(is_renewed);
        assert_eq!((world.phase(), world.grants.len(), restarts(&world, APISERVER)), (phase, grants, 3));
    }
}

#[test]
fn a_node_that_is_stuck_in_its_drain_holds_up_no_renewal_not_even_its_own() {
    let mut world = cluster(1);
    world.edit(|spec| spec.rollout.max_unavailable = Limit::Count(2));
    world.run_to(Complete);
    world.host("w1").undrainable = true;
    world.edit(|spec| spec.kubernetes.version = version("1.34.3"));
    let drains = |world: &World| world.observed.assigned["w1"].turn.as_ref().is_some_and(|it| it.phase == Phase::Drain);
    world.run_until(drains);
    // Or it would give way to the others.
    world.pause();
    go_stale(&mut world, &[APISERVER, CONTROLLER_MANAGER, KUBELET]);
    world.run_until(is_renewed);
    assert_eq!((drains(&world), restarts(&world, KUBELET)), (true, 4));
}

#[test]
fn a_rollout_and_renewals_share_the_budget_and_both_finish() {
    for delay in 0..8 {
        let mut world = cluster(2);
        go_stale(&mut world, &[APISERVER, KUBELET, PROXY]);
        world.run_for(delay);
        world.edit(|spec| {
            set_flag(&mut spec.components.apiserver, "v", 4);
            set_flag(&mut spec.components.kubelet, "v", 4);
        });
        world.run_until(|world| {
            let restarting = world.hosts.values().filter(|host| !host.runs(KUBELET) || !host.runs(PROXY));
            assert!(api_servers(world) >= 2 && restarting.count() <= 1);
            is_renewed(world) && world.phase() == Complete
        });
    }
}

#[test]
fn an_expiry_buys_no_budget_and_raises_an_alarm() {
    let mut world = cluster(1);
    world.host("cp3").down = Some(Default::default());
    world.run_for(10);
    go_stale(&mut world, &[APISERVER]);
    let path = "/etc/kubernetes/pki/kube-apiserver/kubelet-client.crt".into();
    world.host("cp1").report.certificates = vec![Loaded { step: APISERVER.into(), path, expires: 1, superseded: true }];
    world.run_for(300);
    assert_eq!(restarts(&world, APISERVER), 0);
    let shown = view::renewals(&waits(&world), &world.observed, Lifetime::default(), world.now.unix_seconds);
    let alarm = &shown["cp1"];
    assert!(alarm.reason.contains("has expired") && alarm.reason.contains("cp3 is down"), "{alarm:?}");
    assert_eq!((alarm.urgency, world.phase()), (Urgency::Stalled, Complete));

    world.host("cp3").down = None;
    world.run_until(is_renewed);
}

#[test]
fn a_cluster_in_which_everything_has_expired_comes_back() {
    let mut world = cluster(3);
    for host in world.hosts.values_mut() {
        (host.sick, host.not_ready) = (Some(APISERVER), true);
    }
    world.run_for(5);
    go_stale(&mut world, &[APISERVER, CONTROLLER_MANAGER, KUBELET]);
    world.restart_controller();
    for _ in 0..100 {
        for host in world.hosts.values_mut() {
            host.sick = host.sick.filter(|step| host.report.stale.contains_key(*step));
            host.not_ready = host.report.stale.contains_key(KUBELET);
        }
        world.run_for(1);
    }
    assert!(is_renewed(&world) && world.kube.values().all(|it| it.ready), "{:?}", waits(&world));
}

#[test]
fn a_restart_that_breaks_a_member_is_the_last_and_halts_nothing() {
    let mut world = cluster(0);
    go_stale(&mut world, &[APISERVER]);
    world.run_until(|world| restarts(world, APISERVER) == 1);
    world.hosts.values_mut().filter(|host| !host.restarts.is_empty()).for_each(|host| host.sick = Some(APISERVER));
    world.run_for(300);
    assert_eq!((restarts(&world, APISERVER), in_flight(&world, Tier::ApiServer), world.phase()), (1, 0, Complete));
}

#[test]
fn a_grant_outlasts_the_controller_and_a_silent_agent() {
    let mut world = cluster(0);
    go_stale(&mut world, &[APISERVER]);
    world.run_until(|world| in_flight(world, Tier::ApiServer) == 1);
    let holder = world.observed.assigned.iter().find(|(_, it)| it.renewal.is_some()).unwrap().0.clone();
    world.host(&holder).frozen = true;
    world.restart_controller();
    world.run_for(500);
    assert_eq!(restarts(&world, APISERVER), 0);
    world.host(&holder).frozen = false;
    world.run_until(is_renewed);
    assert_eq!(restarts(&world, APISERVER), 3);
}

#[test]
fn a_window_binds_only_a_lifetime_that_is_sure_to_meet_one() {
    for (lifetime, early) in [("365d", 0), ("1d", 4)] {
        let mut world = cluster(1);
        world.edit(|spec| {
            spec.certificates.lifetime = lifetime.parse().unwrap();
            spec.rollout.windows = vec!["Thu 02:00-03:00".parse().unwrap()];
        });
        go_stale(&mut world, &[KUBELET]);
        world.run_for(100);
        assert_eq!((restarts(&world, KUBELET), world.phase()), (early, Complete), "{lifetime}");
        world.sleep(2 * 3600);
        world.run_until(is_renewed);
    }
}

#[test]
fn a_new_lifetime_reaches_the_agents_and_changes_no_step() {
    let mut world = cluster(1);
    let preview = world.edit(|spec| spec.certificates.lifetime = " 120 s".parse().unwrap());
    assert!(preview.warnings.iter().any(|it| it.contains("certificates last only 2m")), "{:?}", preview.warnings);
    assert_eq!(world.history[0].digests(), world.history[1].digests());
    for text in ["", "90", "119s", "11y", "-1d", "soon", "99999999999999999999d"] {
        assert!(text.parse::<Lifetime>().is_err(), "{text}");
    }
}

#[test]
fn only_what_may_keep_an_old_certificate_is_watched() {
    let world = cluster(0);
    let steps = world.plans().active.steps_of(&name("cp1")).unwrap();
    let uptakes = steps.values().flat_map(|step| &step.uptakes);
    let found =
        uptakes.map(|it| (it.certificate_path.trim_start_matches("/etc/kubernetes/pki/"), it.lag, &*it.endpoint));
    let expected = [
        ("kube-apiserver/serving.crt", 0, "127.0.0.1:6443"),
        ("kube-apiserver/kubelet-client.crt", 360, ""),
        ("kube-controller-manager/self.crt", 360, "127.0.0.1:10257"),
        ("kube-proxy/client.crt", 360, ""),
        ("kube-scheduler/self.crt", 360, "127.0.0.1:10259"),
        ("kubelet/serving.crt", 0, "127.0.0.1:10250"),
        ("kubelet/client.crt", 360, ""),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn a_revocation_changes_no_plan_and_cannot_be_taken_back() {
    let mut world = cluster(1);
    world.observed.ledger.amend(&Amendment::Role(Role::Edit, 3));
    world.observed.ledger.amend(&Amendment::Role(Role::Edit, 2));
    assert_eq!(world.draft(&world.spec(), &Scope::default()).plans[0].digests(), world.history[0].digests());
    assert_eq!(Role::ALL.map(|role| world.observed.ledger.roles.generation(role)), [1, 3, 1]);
}
