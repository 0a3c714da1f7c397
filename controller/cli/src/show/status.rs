//! A cluster's status as text. What needs attention comes first.

use towline_plan::{
    advance::Urgency,
    render,
    view::{NodeStatus, RolloutPhase, Status, Wait},
};

use super::{count, table, time, word};

/// Waits that `rollout status` lists before it only counts the rest.
const WAITS_SHOWN: usize = 30;

fn headline(status: &Status) -> String {
    if status.phase == RolloutPhase::NoPlan {
        return format!("Cluster {}: no spec has been applied yet", status.cluster);
    }
    let queue = if status.queue.is_empty() {
        String::new()
    } else {
        format!("; {} to follow", count(status.queue.len(), "plan"))
    };
    format!("Cluster {}, plan {} ({}): {}{queue}", status.cluster, status.plan, status.title, word(&status.phase))
}

pub fn summary(status: &Status) -> String {
    let kubelets: Vec<_> = status.nodes.iter().filter_map(|node| node.ready).collect();
    let ready =
        format!("{} of {} Ready", kubelets.iter().filter(|&&ready| ready).count(), count(kubelets.len(), "node"));
    let skipped: Vec<_> = status.nodes.iter().filter(|node| node.skipped).map(|node| &*node.name).collect();
    let skipped = if skipped.is_empty() { String::new() } else { format!("; skipped {}", skipped.join(", ")) };
    if status.nodes.is_empty() {
        return format!("Plan {} ({}) is complete: no node is left", status.plan, status.title);
    }
    format!("Plan {} is complete: {ready}{skipped}", status.plan)
}

pub fn labelled(label: &str, text: &str) -> String {
    let label = |index| if index == 0 { format!("{label}:") } else { String::new() };
    text.lines().enumerate().map(|(index, line)| format!("\n  {:7}{line}", label(index))).collect()
}

pub fn wait(target: &str, Wait { blocker, overdue }: &Wait) -> String {
    let step = if blocker.step.is_empty() { String::new() } else { format!(" {}", blocker.step) };
    let (log, next) = (labelled("log", &blocker.log), labelled("next", &blocker.next));
    format!("{target}{step}: {}{}{log}{next}", blocker.reason, if *overdue { " (overdue)" } else { "" })
}

pub fn failure(status: &Status) -> Option<String> {
    let it = status.failure.as_ref()?;
    let next = match status.phase {
        RolloutPhase::RolledBack => format!("plan {} was rolled back; correct the spec, then `towline apply`", it.plan),
        RolloutPhase::RollingBack => format!("plan {} is being rolled back", it.plan),
        _ if it.step == "task" => "remove the cause, and give a new order for that node".into(),
        _ => "correct the spec and `towline apply`, try again with `towline rollout resume`, or `towline rollback`"
            .into(),
    };
    let details = [("cause", &it.error), ("log", &it.log), ("next", &next)].map(|(label, text)| labelled(label, text));
    Some(format!("{} failed on {}; {}{}", it.step, it.target, it.aftermath, details.concat()))
}

fn waits(status: &Status, wanted: impl Fn(&Wait) -> bool) -> Vec<String> {
    let mut waits: Vec<_> = status.waits().filter(|(_, it)| wanted(it)).collect();
    waits.sort_by_key(|(_, it)| std::cmp::Reverse(it.blocker.urgency));
    let more = waits
        .len()
        .checked_sub(WAITS_SHOWN)
        .filter(|&more| more > 0)
        .map(|more| format!("and {more} more; see `-o json`"));
    waits.iter().take(WAITS_SHOWN).map(|(target, it)| wait(target, it)).chain(more).collect()
}

pub fn rollout(status: &Status) -> String {
    let lines = [headline(status)].into_iter().chain(failure(status)).chain(waits(status, |_| true));
    lines.collect::<Vec<_>>().join("\n")
}

/// One phrase for what a node is doing.
pub fn activity(node: &NodeStatus) -> String {
    let unhealthy: Vec<_> =
        node.steps.iter().filter(|(_, it)| it.state == "unhealthy").map(|(name, _)| &**name).collect();
    let Some(most) = node.waiting.iter().map(|it| &it.blocker).min_by_key(|it| std::cmp::Reverse(it.urgency)) else {
        return match node {
            NodeStatus { connected: false, .. } => "agent not connected".into(),
            NodeStatus { hold: Some(_), .. } => "on hold".into(),
            NodeStatus { skipped: true, .. } => "skipped".into(),
            _ if node.groups.is_empty() => "joined, and not in the spec".into(),
            _ if !unhealthy.is_empty() => format!("unhealthy: {}", unhealthy.join(", ")),
            _ => "up to date".into(),
        };
    };
    let alike = node.waiting.iter().filter(|it| it.blocker.reason == most.reason && !it.blocker.step.is_empty());
    let steps: Vec<_> = alike.map(|it| &*it.blocker.step).collect();
    let reason = format!("{:.100}", most.reason.replace('\n', " "));
    if steps.is_empty() { reason } else { format!("{}: {reason}", steps.join(", ")) }
}

pub fn whole(status: &Status) -> String {
    let mut attention: Vec<_> = failure(status)
        .into_iter()
        .chain(super::etcd::problems(&status.etcd))
        .chain(waits(status, |it| it.overdue || it.blocker.urgency >= Urgency::Stalled))
        .collect();
    let late = status.renewals.iter().filter(|(_, it)| it.urgency >= Urgency::Stalled).take(WAITS_SHOWN);
    attention.extend(late.map(|(node, it)| wait(node, &Wait { blocker: it.clone(), overdue: false })));
    attention.extend(super::rotation::unfinished(status));
    let mut repairs = Vec::new();
    for node in &status.nodes {
        attention.extend(node.hold.iter().map(|reason| {
            format!("{}: on hold: {reason}{}", node.name, labelled("next", "`towline-agent release` there"))
        }));
        let unhealthy = node.steps.iter().filter(|(_, step)| step.state == "unhealthy");
        attention.extend(unhealthy.map(|(name, step)| {
            format!("{} {name}: unhealthy: {}", node.name, step.error.as_deref().unwrap_or_default())
        }));
        let recent = node.repairs.iter().filter(|it| it.at > towline_common::unix_seconds() - 24 * 3600);
        repairs.extend(recent.map(|it| (it.at, format!("{} {} {}: {}", time(it.at), node.name, it.step, it.what))));
    }
    repairs.sort();
    let row = |node: &NodeStatus| {
        let version = [render::KUBELET, render::ETCD].iter().find_map(|step| node.steps.get(*step)?.version.clone());
        [
            node.name.to_string(),
            node.address.map_or("-".into(), |it| it.to_string()),
            node.groups.iter().map(|it| &**it).collect::<Vec<_>>().join(","),
            node.ready.map_or("-", |ready| if ready { "yes" } else { "NO" }).into(),
            version.unwrap_or("-".into()),
            activity(node),
        ]
    };
    let repairs: Vec<_> = repairs.into_iter().rev().take(10).map(|(_, line)| line).collect();
    let sections = [
        Some(headline(status)),
        (!attention.is_empty()).then(|| attention.join("\n")),
        Some(table(["NODE", "ADDRESS", "GROUPS", "READY", "VERSION", "STATE"], status.nodes.iter().map(row))),
        (!repairs.is_empty()).then(|| format!("Drift repaired in the last day:\n{}", repairs.join("\n"))),
        (status.phase != RolloutPhase::NoPlan).then(|| super::etcd::last_snapshot(&status.etcd)),
        status
            .certificates_expire
            .map(|at| format!("With no controller to renew them, certificates would last until {}.", time(at))),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
