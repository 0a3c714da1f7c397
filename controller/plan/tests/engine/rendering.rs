//! What rendering keeps true, whatever flags it chooses.

use towline_plan::{
    Plan,
    catalogue::{Arch, Product},
    operation::Scope,
    render::{ETCD, KUBELET},
    spec::Spec,
};

use crate::world::{World, fleet::*};

const EXAMPLE: &str = r#"
apiVersion: towline/v1
kind: Cluster
name: prod
kubernetes: {version: 1.34.3}
network: {plugin: builtin, podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16, dnsDomain: cluster.local}
components:
  apiserver:
    args: {audit-policy-file: /etc/kubernetes/audit.yaml, audit-log-path: /var/log/kube-audit.log}
    files: {/etc/kubernetes/audit.yaml: {file: audit.yaml}}
  kubelet:
    config: {maxPods: 200}
groups:
  gpu: {labels: {accelerator: a100}, taints: ["nvidia.com/gpu:NoSchedule"]}
nodes:
  cp1: {address: 10.77.0.11, groups: [etcd, kube_control_plane]}
  w1: {groups: [kube_node, gpu]}
"#;

fn render(world: &World, spec: &Spec) -> Plan {
    let mut draft = world.draft(spec, &Scope::default());
    assert_eq!(draft.preview.refusals, []);
    draft.plans.remove(0)
}

fn text(plan: &Plan, node: &str, step: &str) -> String {
    String::from_utf8_lossy(plan.steps_of(&name(node)).unwrap()[step].bytes()).into()
}

#[test]
fn every_release_renders_on_both_architectures_from_official_addresses() {
    let mut spec = parse(EXAMPLE);
    for (release, arch) in Product::Kubelet.versions().into_iter().flat_map(|it| Arch::ALL.map(|arch| (it, arch))) {
        spec.kubernetes.version = Some(release);
        let mut world = World::enrolled(&spec);
        world.observed.ledger.nodes.values_mut().for_each(|it| it.host.arch = arch);
        let plan = render(&world, &spec);
        assert_eq!(plan.nodes().count(), 2);
        assert!(plan.artifacts().any(|it| (it.product, it.version) == (Product::Kubelet, release)));
        for it in plan.artifacts() {
            let official = ["https://dl.k8s.io/", "https://github.com/"].iter().any(|site| it.url.starts_with(site));
            assert!(
                official && it.url.contains(&arch.to_string()) && it.url.contains(&it.version.to_string()),
                "{it:?}"
            );
        }
    }
}

#[test]
fn enrolling_a_worker_changes_no_other_step() {
    let (mut world, mut spec) = (World::installed(&spec(0, 3, 2)), spec(0, 3, 2));
    // It sorts first, so it would shift anything that is handed out by position.
    spec.nodes.insert(name("a1"), spec.nodes["w1"].clone());
    world.enrol(&name("a1"));
    let (before, after) = (world.plans().active.digests(), render(&world, &spec).digests());
    assert!(after.len() > before.len() && before.iter().all(|(key, digest)| after[key] == *digest));
}

#[test]
fn the_initial_cluster_is_in_the_permit_and_in_no_step() {
    let names_members = |text: &str| text.to_lowercase().replace('_', "-").contains("initial-cluster");
    let spec = spec(0, 3, 0);
    let mut world = World::enrolled(&spec);
    world.apply(&spec);
    world.run_until(|world| world.hosts["cp1"].assignment.steps.contains_key(ETCD));
    assert!(names_members(&world.hosts["cp1"].assignment.steps[ETCD].permit.as_ref().unwrap().text));
    assert!(!world.observed.steps.values().any(|step| names_members(&String::from_utf8_lossy(step.bytes()))));
}

#[test]
fn a_node_outranks_its_groups_and_the_last_group_the_rest() {
    let spec = parse(
        "apiVersion: towline/v1\nkind: Cluster\nname: prod
components: {kubelet: {args: {v: 1}}}
groups: {early: {components: {kubelet: {args: {v: 2}}}}, late: {components: {kubelet: {args: {v: 3}}}}}
nodes:
  cp1: {groups: [etcd, kube_control_plane]}
  w1: {groups: [kube_node, late, early]}
  w2: {groups: [kube_node, early, late]}
  w3: {groups: [kube_node, late], components: {kubelet: {args: {v: 4}}}}
  w4: {groups: [kube_node, late], components: {kubelet: {args: {v: null}}}}",
    );
    let plan = render(&World::enrolled(&spec), &spec);
    let levels = |node| text(&plan, node, KUBELET).split("--v=").skip(1).map(|it| &it[..1]).collect::<String>();
    assert_eq!(["cp1", "w1", "w2", "w3", "w4"].map(levels), ["1", "2", "3", "4", ""]);
}

#[test]
fn an_override_is_never_expanded_and_starts_no_new_setting() {
    let mut spec = spec(0, 1, 0);
    set_flag(&mut spec.components.kubelet, "note", "$HOME %h \"x\"\nUser=nobody");
    let unit = text(&render(&World::enrolled(&spec), &spec), "cp1", KUBELET);
    assert!(unit.contains(r#""--note=$$HOME %%h \"x\"\x0aUser=nobody""#), "{unit}");
}
