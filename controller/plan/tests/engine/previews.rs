//! What a preview shows, and how `--only` and `--limit` narrow it.

use towline_plan::{
    operation::Scope,
    spec::{Content, Reference},
    view::{Preview, RolloutPhase},
};

use crate::world::{World, fleet::*};

/// Each group as `nodes: steps`.
fn outline(preview: &Preview) -> Vec<String> {
    let groups = preview.passes.iter().flat_map(|pass| &pass.groups);
    let line = |nodes: Vec<&str>, steps: Vec<&str>| format!("{}: {}", nodes.join(" "), steps.join(" "));
    groups
        .map(|it| line(it.nodes.iter().map(|it| &**it).collect(), it.changes.iter().map(|it| &*it.step).collect()))
        .collect()
}

fn scope(only: &[&str], limit: &[&str]) -> Scope {
    Scope {
        only: only.iter().map(|&it| it.into()).collect(),
        limit: limit.iter().map(|&it| it.into()).collect(),
        force: false,
    }
}

#[test]
fn nodes_that_change_alike_are_shown_together() {
    let mut world = World::installed(&spec(0, 1, 3));
    let preview = world.edit(|spec| {
        // The old lines have each node's own name and address.
        spec.components.kubelet.args.extend([("node-ip".into(), None), ("hostname-override".into(), None)]);
        set_flag(&mut spec.nodes.get_mut("w2").unwrap().components.kubelet, "v", 4);
    });
    assert_eq!(outline(&preview), ["cp1 w1 w3: kubelet", "w2: kubelet"]);
}

#[test]
fn a_new_secret_shows_as_its_name_and_generation_alone() {
    let (mut spec, secret) = (spec(0, 1, 0), Reference::Env("TOKEN".into()));
    spec.components.apiserver.env.insert("TOKEN".into(), Content::Reference(secret.clone()));
    let mut world = World::installed(&spec);
    world.secrets.insert(secret.secret_name(), 1);
    let preview = world.apply(&spec);
    let diffs = preview.passes[0].groups.iter().flat_map(|it| &it.changes).flat_map(|it| &it.diffs);
    let lines: Vec<_> = diffs.flat_map(|it| &it.lines).collect();
    assert_eq!(lines, ["- (secret env:TOKEN, generation 0)", "+ (secret env:TOKEN, generation 1)"]);
}

#[test]
fn only_and_limit_leave_the_rest_for_a_later_apply() {
    let mut spec = spec(0, 1, 2);
    let mut world = World::installed(&spec);
    set_flag(&mut spec.components.kubelet, "v", 4);
    set_flag(&mut spec.components.controller_manager, "v", 4);
    let shown = |scope| outline(&world.draft(&spec, &scope).preview);
    assert_eq!(shown(scope(&["controllerManager"], &[])), ["cp1: kube-controller-manager"]);
    assert_eq!(shown(scope(&[], &["kube_node"])), ["w1 w2: kubelet"]);

    assert_eq!(outline(&world.submit(world.draft(&spec, &scope(&["kubelet"], &["cp1", "w2"])))), ["cp1 w2: kubelet"]);
    world.run_to(RolloutPhase::Complete);
    assert_eq!(outline(&world.apply(&spec)), ["cp1: kube-controller-manager", "w1: kubelet"]);
}

#[test]
fn a_scope_that_names_nothing_is_refused() {
    let world = World::installed(&spec(0, 1, 0));
    let refusals = world.draft(&world.spec(), &scope(&["kublet"], &["w9"])).preview.refusals;
    let problems: Vec<_> = refusals.iter().map(|it| &it.problem).collect();
    assert_eq!(problems, ["--only kublet names no component", "--limit w9 names no node"]);
}

#[test]
fn restarting_the_only_api_server_is_warned_of() {
    let preview = World::installed(&spec(0, 1, 0)).edit(|spec| set_flag(&mut spec.components.apiserver, "v", 4));
    assert!(preview.warnings.iter().any(|it| it.contains("the API is down")), "{:?}", preview.warnings);
}
