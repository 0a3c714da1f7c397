//! Adopting a cluster that kubeadm built, and handing its nodes back.

use std::{collections::BTreeMap, sync::Arc};

use towline_plan::{
    Cost, Inputs, Lock,
    ledger::{Amendment, EtcdCluster, EtcdIdentity, Form, Original, Originals},
    operation::{self, Procedure, Scope, Stage},
    render::{APISERVER, CONTROLLER_MANAGER, ETCD, KUBE_PROXY, KUBELET, PROXY_LABEL, systemd::MARK},
    spec::{CONTROL_PLANE, Dnsmasq, Fault, Plugin, Spec},
    view::RolloutPhase,
};
use towline_proto::{SealedStep, Tier};

use crate::world::{
    World,
    fleet::{self, name, version},
};

fn derived() -> Spec {
    let mut spec = fleet::spec(0, 3, 2);
    spec.network.plugin = Plugin::Custom;
    (spec.network.dns.dnsmasq, spec.network.dns.existing) = (Dnsmasq::Off, Some([10, 96, 0, 3].into()));
    spec
}

fn kubeadm(is_control_plane: bool) -> Originals {
    let unit = |name: &str, drop_ins: &[&str]| Form::Unit {
        file: format!("/usr/lib/systemd/system/{name}.service"),
        drop_ins: drop_ins.iter().map(|it| format!("/usr/lib/systemd/system/{it}")).collect(),
    };
    let mut found = vec![
        (KUBELET, "1.33.2", unit(KUBELET, &["kubelet.service.d/10-kubeadm.conf", "service.d/10-all.conf"])),
        ("containerd", "2.2.1", unit("containerd", &[])),
        (KUBE_PROXY, "1.33.2", Form::DaemonSet),
    ];
    for pod in [ETCD, APISERVER, CONTROLLER_MANAGER, "kube-scheduler"].into_iter().filter(|_| is_control_plane) {
        let form = Form::StaticPod(format!("/etc/kubernetes/manifests/{pod}.yaml"));
        found.push((pod, if pod == ETCD { "3.5.21" } else { "1.33.2" }, form));
    }
    let components =
        found.into_iter().map(|(it, at, form)| (it.into(), Original { version: at.parse().unwrap(), form }));
    let etcd = is_control_plane.then(|| EtcdIdentity { name: "etcd1".into(), data_directory: "/srv/etcd".into() });
    Originals { components: components.collect(), etcd, ..Originals::default() }
}

fn try_adopting(spec: &Spec) -> Result<World, Fault> {
    let mut world = World::enrolled(spec);
    world.observed.ledger.allot(spec);
    let (ledger, lock) = (world.observed.ledger.clone(), Lock::resolve(spec, None).unwrap());
    let inputs = Inputs { spec: spec.clone(), lock, secrets: [].into(), manifests: Default::default() };
    let etcd = EtcdCluster { token: "found".into(), members: ledger.etcd_members(spec).unwrap() };
    let found = spec.nodes.iter().map(|(name, node)| (name.clone(), kubeadm(node.is_in(CONTROL_PLANE))));
    let first = Stage::new("adopt", inputs).amending(Amendment::Etcd(etcd));
    let stages = operation::adopt(first, found.collect(), &ledger)?;
    let preview = world.submit(world.draft_stages(stages, ledger, &Scope::default()));
    assert_eq!((preview.refusals, preview.confirm), Default::default());
    Ok(world)
}

fn adopting() -> World {
    try_adopting(&derived()).unwrap()
}

fn adopted() -> World {
    let mut world = adopting();
    world.run_to(RolloutPhase::Complete);
    world
}

fn running<'a>(world: &'a World, node: &str, step: &str) -> Option<&'a SealedStep> {
    world.observed.step(&world.hosts[node].records.get(step)?.running).map(|it| &**it)
}

fn originals<'a>(world: &'a World, node: &str) -> Vec<&'a str> {
    let steps = world.hosts[node].records.keys().map(String::as_str);
    steps.filter(|step| running(world, node, step).is_some_and(|it| it.original().is_some())).collect()
}

fn unit<'a>(world: &'a World, node: &str, step: &str) -> &'a str {
    &running(world, node, step).unwrap().unit().unwrap().text
}

fn verifies_kubelets(world: &World) -> bool {
    ["cp1", "cp2", "cp3"].iter().any(|node| {
        let unit = running(world, node, APISERVER).and_then(|it| it.unit());
        unit.is_some_and(|it| it.text.contains("kubelet-certificate-authority"))
    })
}

fn has_daemon_set(world: &World, node: &str) -> bool {
    !world.kube[node].labels.contains_key(PROXY_LABEL)
}

/// Never while a kubelet is an original.
fn finish(world: &mut World) {
    world.run_until(|world| {
        let has_original = world.hosts.keys().any(|node| originals(world, node).contains(&KUBELET));
        assert!(!(has_original && verifies_kubelets(world)));
        world.phase() == RolloutPhase::Complete
    });
}

fn order(world: &mut World, procedure: &Procedure) {
    assert_eq!(world.order(procedure).unwrap().refusals, []);
    finish(world);
}

#[test]
fn each_component_is_converted_once_after_a_snapshot_with_no_drain_or_permit() {
    let mut world = adopting();
    world.run_until(|world| world.observed.rollout.last_good == Some(1));
    assert_eq!((originals(&world, "cp1").len(), originals(&world, "w1").len()), (7, 3));
    world.run_until(|world| !world.grants.is_empty());
    assert_eq!(world.observed.rollout.snapshot, 2);
    world.run_until(|world| {
        let mut slots = world.observed.assigned.values().flat_map(|it| it.assignment.steps.values());
        assert!(slots.all(|slot| slot.permit.is_none() && !slot.one_way));
        world.observed.rollout.last_good == Some(2)
    });
    finish(&mut world);
    assert!(verifies_kubelets(&world) && world.grants.iter().all(|(_, turn)| turn.cost == Cost::Restart));
    for (node, host) in &world.hosts {
        assert_eq!((originals(&world, node), has_daemon_set(&world, node)), (vec![], false));
        let mut counts = BTreeMap::new();
        host.restarts.iter().for_each(|step| *counts.entry(&**step).or_insert(0) += 1);
        assert!(counts.iter().all(|(&step, &count)| count == 1 + usize::from(step == APISERVER)), "{counts:?}");
    }
    let has_objects = |step: &&Arc<SealedStep>| !step.resources.is_empty() && !step.name.starts_with("node/");
    let cluster: Vec<_> = world.plans().active.cluster_steps().filter(has_objects).map(|it| &it.name).collect();
    assert_eq!(cluster, ["rbac"], "DNS and the network are left as they are");
    assert!(world.apply(&derived()).changes_nothing());
}

#[test]
fn towlines_steps_keep_etcds_identity_and_clear_of_the_originals_files() {
    let world = adopted();
    let files = |step| running(&world, "cp1", step).unwrap().files().map(|it| &*it.path).collect::<Vec<_>>();
    let etcd = format!("{:?}", running(&world, "cp1", ETCD).unwrap().resources);
    assert!(etcd.contains("etcd1") && etcd.contains("/srv/etcd/member/wal") && !etcd.contains("/var/lib/etcd"));
    assert!(unit(&world, "cp1", ETCD).contains("ConditionPathExists=!/etc/kubernetes/manifests/etcd.yaml"));
    assert!(unit(&world, "cp1", KUBELET).starts_with(MARK));
    let masks: Vec<_> = files(KUBELET).into_iter().filter(|it| it.contains("service.d")).collect();
    assert_eq!(masks, ["/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"]);
    let all = [KUBELET, "containerd", CONTROLLER_MANAGER, "kube-scheduler"].map(files).concat();
    for theirs in ["/kubelet.conf", "/config.yaml", "/config.toml", "/controller-manager.conf", "/scheduler.conf"] {
        assert!(all.iter().all(|ours| !ours.ends_with(theirs)), "{theirs} is among {all:?}");
    }
}

#[test]
fn a_conversion_that_fails_puts_the_node_back_and_halts_until_it_is_ordered_again() {
    let mut world = adopting();
    world.run_until(|world| world.observed.rollout.last_good == Some(1));
    world.host("w1").rejects = Some(KUBELET);
    world.run_to(RolloutPhase::Failed);
    world.run_for(10);
    assert_eq!(originals(&world, "w1"), ["containerd", KUBE_PROXY, KUBELET]);
    assert!(has_daemon_set(&world, "w1") && world.history.len() == 3);
    world.host("w1").rejects = None;
    order(&mut world, &Procedure::Convert(vec![]));
    assert!(originals(&world, "w1").is_empty() && verifies_kubelets(&world));
}

#[test]
fn a_node_handed_back_halfway_stays_so_and_nothing_else_moves_until_asked() {
    for tier in [Tier::Etcd, Tier::ApiServer, Tier::Controllers, Tier::Node] {
        let mut world = adopting();
        world.run_until(|world| world.grants.iter().filter(|(_, turn)| turn.tier == tier).count() == 2);
        let (node, granted) = (world.grants.last().unwrap().0.clone(), world.grants.len());
        order(&mut world, &Procedure::HandBack(vec![node.clone()]));
        assert!(world.grants[granted..].iter().all(|(it, turn)| *it == node && turn.cost < Cost::Drain));
        assert_eq!(originals(&world, &node).len() + 1, world.hosts[&node].records.len(), "only its agent is left");
        assert!(has_daemon_set(&world, &node) && world.apply(&derived()).changes_nothing());
        finish(&mut world);

        order(&mut world, &Procedure::Convert(vec![]));
        assert!(world.hosts.keys().all(|node| originals(&world, node).is_empty()) && verifies_kubelets(&world));
    }
}

#[test]
fn no_upgrade_leaves_a_handed_back_node_behind_and_none_is_handed_back_after_one() {
    let (mut world, mut next) = (adopted(), derived());
    next.kubernetes.version = version("1.34.3");
    order(&mut world, &Procedure::HandBack(vec![name("w1")]));
    assert_eq!(originals(&world, "w1").len(), 3);
    let refusals = world.draft(&next, &Scope::default()).preview.refusals;
    assert!(refusals.iter().any(|it| it.problem.contains("adoption is not finished")), "{refusals:?}");

    order(&mut world, &Procedure::Convert(vec![name("w1")]));
    world.apply(&next);
    assert!(world.order(&Procedure::HandBack(vec![name("w1")])).unwrap_err().problem.contains("has not completed"));
    finish(&mut world);
    let fault = world.order(&Procedure::HandBack(vec![name("w1")])).unwrap_err();
    assert!(fault.problem.contains("Kubernetes has gone from 1.33 to 1.34.3"), "{fault:?}");
}

#[test]
fn no_node_is_handed_back_past_a_rotation_or_without_originals() {
    let mut world = adopted();
    assert!(world.order(&Procedure::HandBack(vec![name("w9")])).unwrap_err().problem.contains("not a node that was"));
    world.observed.ledger.keys.etcd.signer += 1;
    assert!(world.order(&Procedure::HandBack(vec![name("cp1")])).unwrap_err().problem.contains("rotated"));
}

#[test]
fn an_adoption_is_not_also_an_upgrade() {
    let mut spec = derived();
    spec.kubernetes.version = version("1.34.3");
    assert!(try_adopting(&spec).err().unwrap().problem.contains("runs kube-apiserver 1.33.2"));
}

#[test]
fn a_node_that_joins_later_is_ordinary_and_gets_no_pod_of_the_daemon_set() {
    let mut world = adopted();
    world.enrol(&name("w3"));
    world.edit(|spec| _ = spec.nodes.insert(name("w3"), spec.nodes["w1"].clone()));
    finish(&mut world);
    assert_eq!((originals(&world, "w3"), has_daemon_set(&world, "w3")), (vec![], false));
}
