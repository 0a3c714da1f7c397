//! What an operation would do, in the order that it would do it.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use serde::{Deserialize, Serialize};
use towline_proto::{ClusterName, Digest, NodeName, SealedStep, Tier};

pub use super::diff::Diff;
use super::{diff::diffs, objects};
use crate::{
    Cost, Plan, Target,
    advance::{self, Observed, Plans},
    manifest::Wanted,
    operation,
    preflight::Problem,
    render,
    spec::{self, Fault},
    transition,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub cluster: ClusterName,
    /// The latest plan when this was made.
    pub base: u64,
    /// Of all that would be published.
    pub digest: Digest,
    /// False where these plans exist already, and only what is left of their rollout is shown.
    pub new: bool,
    pub passes: Vec<Pass>,
    /// What must be confirmed, and why.
    pub confirm: BTreeMap<Allowance, Vec<String>>,
    pub warnings: Vec<String>,
    /// With any of these or of `problems`, nothing is published.
    pub refusals: Vec<Fault>,
    pub problems: BTreeMap<NodeName, Vec<Problem>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Allowance {
    Removal,
    OneWay,
    RemovedApis,
}

impl Allowance {
    pub const ALL: [Self; 3] = [Self::Removal, Self::OneWay, Self::RemovedApis];

    pub fn name(self) -> &'static str {
        match self {
            Self::Removal => "removal",
            Self::OneWay => "one-way",
            Self::RemovedApis => "removed-apis",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    pub plan: u64,
    pub title: String,
    pub one_way: bool,
    pub groups: Vec<Group>,
}

/// Targets that change alike, in one tier.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// `None` for first starts, which wait for no tier.
    pub tier: Option<Tier>,
    /// Empty for the cluster's own steps.
    pub nodes: Vec<NodeName>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub step: String,
    pub kind: ChangeKind,
    pub cost: Cost,
    pub one_way: bool,
    pub from: Option<String>,
    pub to: Option<String>,
    pub diffs: Vec<Diff>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Install,
    Update,
    /// The three passes of a restore.
    Stop,
    Restore,
    Start,
    Remove,
    /// A task, and no step.
    Run,
}

impl Preview {
    pub fn new(
        cluster: ClusterName,
        base: u64,
        digest: Digest,
        plans: &[&Plan],
        current: Option<&Plans>,
        observed: &Observed,
    ) -> Self {
        let (confirm, warnings, refusals, problems) = Default::default();
        let new = plans.first().is_some_and(|plan| plan.header.number > base);
        let mut preview =
            Self { cluster, base, digest, new, passes: Vec::new(), confirm, warnings, refusals, problems };
        let given = current.map(|plans| operation::assigned(&plans.active, observed));
        for (index, &plan) in plans.iter().enumerate() {
            let previous = index.checked_sub(1).map(|index| plans[index]);
            let mut groups = groups(plan, previous, given.as_ref(), observed);
            groups.extend(super::chore::group(plan, observed));
            preview.warnings.extend(super::chore::warning(plan, observed));
            let one_way = groups.iter().flat_map(|group| &group.changes).any(|change| change.one_way);
            preview.note(plan, &groups, observed);
            groups.extend(preview.note_turnover(plan, observed));
            preview.passes.push(Pass { plan: plan.header.number, title: plan.header.title.clone(), one_way, groups });
        }
        if let Some(spec) = plans.last().map(|plan| plan.spec()) {
            preview.list(
                "not joined yet, and installed when they do",
                spec.nodes.keys().filter(|it| !observed.ledger.nodes.contains_key(*it)),
            );
            let fleet = observed.ledger.fleet(spec).into_iter().filter(|it| observed.ledger.nodes.contains_key(*it));
            preview.list("not connected", fleet.filter(|it| !observed.reports.contains_key(*it)));
            preview.warnings.extend(render::single_coredns(spec, &observed.ledger));
            preview.warnings.extend(render::renewal_restarts(spec));
        }
        preview.note_restore(plans);
        preview.warnings.extend(super::notes::on_hosts(plans, observed));
        preview.of_reset(plans, observed)
    }

    pub fn changes_nothing(&self) -> bool {
        self.passes.iter().all(|pass| pass.groups.is_empty())
    }

    pub fn is_refused(&self) -> bool {
        !self.refusals.is_empty() || !self.problems.is_empty()
    }

    fn list<'a>(&mut self, what: &str, nodes: impl Iterator<Item = &'a NodeName>) {
        let nodes: Vec<_> = nodes.cloned().collect();
        if !nodes.is_empty() {
            self.warnings.push(format!("{what}: {}", abridge(&nodes)));
        }
    }

    fn note(&mut self, plan: &Plan, groups: &[Group], observed: &Observed) {
        let planned = plan.nodes().filter(|(_, steps)| steps.contains_key(render::APISERVER)).count();
        let running = observed.reports.values().filter(|it| it.steps.contains_key(render::APISERVER)).count();
        let servers = planned.max(running);
        for (group, change) in groups.iter().flat_map(|group| group.changes.iter().map(move |change| (group, change))) {
            let place = if group.nodes.is_empty() { "the cluster".into() } else { abridge(&group.nodes) };
            let mut reasons = Vec::new();
            if change.one_way {
                reasons.push((
                    Allowance::OneWay,
                    format!("plan {} ({}) cannot be rolled back", plan.header.number, plan.header.title),
                ));
            }
            if change.kind == ChangeKind::Remove {
                reasons.push((Allowance::Removal, format!("{} is removed from {place}", change.step)));
            } else {
                let removed = change
                    .diffs
                    .iter()
                    .filter(|diff| diff.removed && (diff.resource.starts_with('/') || group.nodes.is_empty()));
                reasons.extend(
                    removed.map(|diff| (Allowance::Removal, format!("{} is removed from {place}", diff.resource))),
                );
            }
            // A hand-back takes only what Towline brought.
            reasons.retain(|(allowance, _)| *allowance != Allowance::Removal || !plan.header.hands_back());
            for (allowance, reason) in reasons {
                add_once(self.confirm.entry(allowance).or_default(), reason);
            }
            let alone = change.step == render::ETCD && plan.spec().members(spec::ETCD).count() == 1
                || change.step == render::APISERVER && servers == 1;
            if alone && change.kind == ChangeKind::Update && change.cost > Cost::Nothing {
                add_once(
                    &mut self.warnings,
                    format!("the API is down while {} restarts, since there is only one", change.step),
                );
            }
            if change.cost == Cost::Drain
                && change.kind != ChangeKind::Remove
                && plan.spec().members(spec::WORKER).count() == 1
            {
                add_once(
                    &mut self.warnings,
                    "pods stop while the only worker is drained, since they have nowhere to go".into(),
                );
            }
        }
    }
}

fn add_once(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// The first few names, and how many more.
pub fn abridge(nodes: &[NodeName]) -> String {
    let shown: Vec<_> = nodes.iter().take(8).map(|name| &**name).collect();
    match nodes.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Against the pass before, or for the first against what the targets have been given.
fn groups(plan: &Plan, previous: Option<&Plan>, given: Option<&Plan>, observed: &Observed) -> Vec<Group> {
    let mut by_subject: BTreeMap<(Option<Tier>, Option<NodeName>), Vec<Change>> = BTreeMap::new();
    let wanted = LazyCell::new(|| Wanted::of(plan.cluster_steps()));
    // A node with no steps is leaving, which is shown apart, or is yet to be rendered.
    let planned: BTreeSet<&str> = plan.nodes().map(|(name, _)| &**name).collect();
    let is_planned = |target: &Target, step: &str| target.node_of(step).is_none_or(|node| planned.contains(node));
    for (target, steps) in &plan.targets {
        let node = if let Target::Node(name) = target { Some(name) } else { None };
        let address = node.and_then(|name| observed.ledger.address(plan.spec(), name)).map(|it| it.to_string());
        let mask = |line: &str| mask(line, node.map(|name| &**name), address.as_deref());
        let (mut pairs, had): (Vec<_>, BTreeSet<&String>);
        match (previous, node) {
            (None, Some(name)) => {
                let assigned = observed.assigned.get(name);
                let changes = assigned
                    .into_iter()
                    .flat_map(|it| advance::changes(steps, it, observed.reports.get(name), observed));
                pairs = changes.map(|it| (Some(it.from), it.to, it.transition)).collect();
                had = assigned.into_iter().flat_map(|it| it.assignment.steps.keys()).collect();
            }
            _ => {
                let before = previous.or(given).and_then(|it| it.targets.get(target)).into_iter().flatten();
                let is_in = |name: &str| {
                    let node = name.strip_prefix("node/");
                    previous.is_some()
                        || observed.applied.contains_key(name)
                        || node.is_some_and(|it| observed.assigned.contains_key(it))
                };
                let before: Vec<_> = before.filter(|(name, _)| is_in(name) && is_planned(target, name)).collect();
                let differing =
                    before.iter().filter(|(name, old)| steps.get(*name).map(|it| it.digest()) != Some(old.digest()));
                let paired = differing.map(|(name, old)| (&***old, steps.get(*name).map(|it| &**it)));
                pairs = paired
                    .map(|(old, new)| (Some(old), new, new.map(|new| transition(old, new)).unwrap_or_default()))
                    .collect();
                had = before.into_iter().map(|(name, _)| name).collect();
            }
        }
        let fresh = steps.values().filter(|step| !had.contains(&step.name) && !step.name.starts_with("node/"));
        // With no version named, the agent's step installs nothing.
        let fresh = fresh.filter(|step| step.tier() != Tier::Agent || step.release.is_some());
        pairs.extend(fresh.map(|step| (None, Some(&**step), Default::default())));
        for (old, new, transition) in pairs {
            let Some(step) = new.or(old) else { continue };
            let version = |step: Option<&SealedStep>| Some(step?.release.as_ref()?.version.clone());
            let kind = match (old, new) {
                (None, _) => ChangeKind::Install,
                (_, None) => ChangeKind::Remove,
                _ => ChangeKind::Update,
            };
            // A Node object's change is shown as its node's.
            let (name, subject) = match step.name.strip_prefix("node/") {
                Some(node) => ("node", node.parse().ok()),
                None => (&*step.name, node.cloned()),
            };
            let diffs = match old.map(|it| &**it) {
                old if subject.is_none() && (old.is_some() || step.upkeep.is_some()) => {
                    objects::diffs(old, new.map(|it| &**it), &wanted)
                }
                Some(old) => diffs(old, new.map(|it| &**it), &mask),
                None => Vec::new(),
            };
            let (cost, one_way, from, to) = (transition.cost, transition.one_way, version(old), version(new));
            let change = Change { step: name.into(), kind, cost, one_way, from, to, diffs };
            by_subject.entry((old.map(|_| step.tier()), subject)).or_default().push(change);
        }
    }
    let (mut groups, mut index) = (Vec::<Group>::new(), HashMap::new());
    for ((tier, node), changes) in by_subject {
        let at = *index.entry((tier, node.is_some(), changes.clone())).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Group { tier, nodes: Vec::new(), changes });
        }
        groups[at].nodes.extend(node);
    }
    groups.sort_by_key(|group| (group.tier, group.nodes.is_empty()));
    groups
}

/// Replaces a node's own name and address where either stands as a whole word.
fn mask(line: &str, name: Option<&str>, address: Option<&str>) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    let masked = line.split_inclusive(|c| !in_word(c)).map(|piece| {
        let word = piece.trim_end_matches(|c| !in_word(c));
        match Some(word) {
            it if it == name => piece.replacen(word, "<node>", 1),
            it if it == address => piece.replacen(word, "<address>", 1),
            _ => piece.into(),
        }
    });
    masked.collect()
}
