//! The end of a whole cluster.

use towline_plan::{
    operation::{Procedure, Scope},
    view::{Allowance, RolloutPhase::Complete},
};
use towline_proto::resource::Kind;

use crate::world::{World, fleet::*};

fn cleaned(world: &World) -> Vec<&str> {
    world.former.iter().filter(|(_, host)| host.records.is_empty()).map(|(name, _)| &**name).collect()
}

#[test]
fn every_host_is_cleaned_with_no_api_and_no_drain_and_only_then_revoked() {
    let spec = spec(0, 3, 2);
    let mut world = World::installed(&spec);
    ["cp1", "cp2"].into_iter().for_each(|node| world.host(node).sick = Some("etcd"));
    world.host("w2").frozen = true;
    world.run_for(2);
    let preview = world.order(&Procedure::Reset { force: false }).unwrap();
    assert!(!preview.is_refused() && preview.confirm.contains_key(&Allowance::Removal), "{preview:?}");
    assert!(preview.warnings[0].starts_with("not connected") && preview.warnings[0].ends_with("w2"));
    world.run_for(30);
    assert_eq!(cleaned(&world), ["cp1", "cp2", "cp3", "w1"]);
    assert_eq!(Vec::from_iter(world.observed.ledger.nodes.keys()), [&name("w2")]);
    assert!(world.phase() != Complete && world.grants.is_empty());

    for draft in [world.draft(&spec, &Scope::default()), world.draft_rollback(1)] {
        assert!(draft.preview.refusals[0].problem.contains("being reset"));
    }
    assert!(!world.order(&Procedure::Reset { force: true }).unwrap().is_refused());
    world.run_to(Complete);
    assert!(world.observed.ledger.nodes.is_empty() && !cleaned(&world).contains(&"w2"));
}

#[test]
fn a_step_that_was_rendered_before_it_named_its_traces_takes_them_up_with_no_restart() {
    let world = World::installed(&spec(0, 1, 1));
    let steps = world.plans().active.steps_of(&name("w1")).unwrap();
    for name in ["kubelet", "containerd", "network"] {
        let (new, mut old) = (&***steps.get(name).unwrap(), (***steps.get(name).unwrap()).clone());
        old.resources.retain(|it| !matches!(it.kind, Some(Kind::Traces(_))));
        assert_ne!(old, *new);
        assert_eq!(towline_plan::transition(&old, new).cost, towline_plan::Cost::Nothing);
    }
}
