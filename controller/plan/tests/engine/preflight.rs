//! The checks on a host before anything on it changes.

use towline_plan::{
    preflight::{self, Surveyed},
    render::API_PORT,
};
use towline_proto::Facts;

use crate::world::{World, fleet::*};

#[test]
fn every_problem_is_reported_at_once_with_its_fix() {
    let (mut spec, node) = (spec(0, 1, 0), name("cp1"));
    spec.kubernetes.version = version("1.35.7");
    let mut world = World::enrolled(&spec);
    world.apply(&spec);
    let check = |surveyed| preflight::check(&world.plans().active, &world.observed.ledger, &node, &surveyed);
    assert_eq!(check(world.survey(&node)), []);

    let facts = Facts {
        systemd: false,
        cgroup_version: 1,
        present_paths: vec!["/var/lib/rancher".into()],
        missing_modules: vec!["vxlan".into()],
        addresses: [("192.0.2.7".into(), 1500)].into(),
        listening: vec![format!("[::]:{API_PORT}"), "0.0.0.0:22".into()],
        free_bytes: [("/var/lib".into(), 5 << 20)].into(),
        ..Facts::default()
    };
    let problems = check(Surveyed { facts, skew_millis: -90_000 });
    let expected = ["systemd", "another cluster", "vxlan", "cgroup v1", "10.77.1.1", ":6443", "5 MiB", "90 s behind"];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for text in expected {
        assert!(problems.iter().any(|it| it.problem.contains(text) && !it.fix.is_empty()), "{text}: {problems:#?}");
    }
}
