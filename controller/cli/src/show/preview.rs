//! A preview as text.

use towline_plan::{
    Cost,
    spec::Source,
    view::{Change, ChangeKind, Group, Preview, abridge},
};
use towline_proto::Tier;

use super::count;

/// Of the objects of a step that is new.
const MAX_LISTED: usize = 20;

pub fn whole(preview: &Preview) -> String {
    let mut lines = Vec::new();
    for (index, pass) in preview.passes.iter().enumerate() {
        let of = if preview.passes.len() > 1 {
            format!(", pass {} of {}", index + 1, preview.passes.len())
        } else {
            String::new()
        };
        let one_way = if pass.one_way { "  [ONE-WAY, after a snapshot of etcd]" } else { "" };
        match (preview.new, pass.groups.is_empty()) {
            (false, true) => {
                lines.push(format!("Cluster {} matches plan {}: nothing to change.", preview.cluster, pass.plan))
            }
            (false, false) => lines.push(format!(
                "What is left of plan {} for {}{of}: {}{one_way}",
                pass.plan, preview.cluster, pass.title
            )),
            (true, _) => lines.push(format!("Plan {} for {}{of}: {}{one_way}", pass.plan, preview.cluster, pass.title)),
        }
        if preview.new && pass.groups.is_empty() {
            lines.push("  Nothing changes on any node.".into());
        }
        pass.groups.iter().for_each(|it| group(it, &mut lines));
        lines.push(String::new());
    }
    let groups = preview.passes.iter().flat_map(|pass| &pass.groups);
    let costs: Vec<_> = groups.map(|group| (group.nodes.len(), group.changes.iter().map(|it| it.cost))).collect();
    let restarts: usize =
        costs.iter().map(|(nodes, costs)| nodes * costs.clone().filter(|&it| it > Cost::Nothing).count()).sum();
    let drains: usize =
        costs.iter().filter(|(_, costs)| costs.clone().any(|it| it == Cost::Drain)).map(|(nodes, _)| nodes).sum();
    if !preview.changes_nothing() {
        lines.push(format!("In all: {}, {}.", count(restarts, "restart"), count(drains, "drain")));
    }
    lines.extend(preview.warnings.iter().map(|warning| format!("Note: {warning}")));
    for (allowance, reasons) in &preview.confirm {
        lines.extend(reasons.iter().map(|reason| format!("Needs --allow {}: {reason}", allowance.name())));
    }
    lines.join("\n")
}

fn group(group: &Group, lines: &mut Vec<String>) {
    let disrupts = group.nodes.len() > 1 && group.changes.iter().any(|it| it.cost > Cost::Nothing);
    let pace = match group.tier.filter(|_| disrupts) {
        Some(Tier::Etcd) => " (one at a time, leader last)",
        Some(Tier::ApiServer | Tier::Controllers) => " (one at a time)",
        Some(Tier::Node | Tier::Agent) => " (a canary, then as budgets allow)",
        _ => "",
    };
    lines.push(format!("  {}{pace}", if group.nodes.is_empty() { "cluster".into() } else { abridge(&group.nodes) }));
    if group.tier.is_none() {
        let named =
            |it: &Change| it.to.as_ref().map_or_else(|| it.step.clone(), |version| format!("{} {version}", it.step));
        let names: Vec<_> = group.changes.iter().map(named).collect();
        lines.extend(names.chunks(4).map(|names| format!("    + {}", names.join(", "))));
        for change in group.changes.iter().filter(|it| !it.diffs.is_empty()) {
            lines.push(format!("      {} has {}", change.step, count(change.diffs.len(), "object")));
            lines.extend(change.diffs.iter().take(MAX_LISTED).map(|diff| format!("        {}", diff.resource)));
            lines.extend((change.diffs.len() > MAX_LISTED).then(|| "        ... (`-o json` lists all)".into()));
        }
        return;
    }
    for change in &group.changes {
        let versions = change.from.as_ref().zip(change.to.as_ref()).filter(|(from, to)| from != to);
        let (sign, cost) = match (change.kind, change.cost) {
            (ChangeKind::Stop, _) => ('-', "stop"),
            (ChangeKind::Restore, _) => ('~', "set its data aside, and take the snapshot's"),
            (ChangeKind::Start, _) => ('+', "start"),
            (ChangeKind::Remove, Cost::Drain) => ('-', "drain, then remove"),
            (ChangeKind::Remove, _) => ('-', "remove"),
            (ChangeKind::Run, Cost::Drain) => ('>', "drain, then once"),
            (ChangeKind::Run, _) => ('>', "once"),
            _ if group.nodes.is_empty() => ('~', "update"),
            (_, Cost::Nothing) => ('~', "no restart"),
            (_, Cost::Restart) => ('~', "restart"),
            (_, Cost::Drain) => ('~', "drain, then restart"),
        };
        let versions = versions.map(|(from, to)| format!(" {from} -> {to}")).unwrap_or_default();
        lines.push(format!("    {sign} {}{versions}: {cost}", change.step));
        for diff in change.diffs.iter().filter(|_| change.kind != ChangeKind::Remove || group.nodes.is_empty()) {
            let notes: Vec<_> = diff.removed.then_some("removed").into_iter().chain(diff.note.as_deref()).collect();
            let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(" ")) };
            lines.push(format!("        {}{notes}", diff.resource));
            lines.extend(diff.lines.iter().map(|line| format!("          {line}")));
        }
    }
}

/// Every reason at once, each with its fix.
pub fn refusal(preview: &Preview, source: Option<&Source>) -> String {
    let mut lines = vec!["refused; nothing was changed".to_owned()];
    match source.filter(|_| !preview.refusals.is_empty()) {
        Some(source) => lines.push(source.report(preview.refusals.clone()).to_string()),
        None => lines.extend(preview.refusals.iter().map(|it| format!("{}\n  fix: {}", it.problem, it.fix))),
    }
    for (node, problems) in &preview.problems {
        lines.extend(problems.iter().map(|it| format!("{node}: {}\n  fix: {}", it.problem, it.fix)));
    }
    lines.join("\n")
}
