//! How much may be disrupted at once. Nodes that are already down count against every budget.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use towline_proto::{NodeName, StepState, Tier};

use super::{Blocker, Engine, Errand, Found, Turn, Urgency, node::Node};
use crate::{Cost, spec, transition::holds_data};

/// How old an answer from etcd or the API servers may be, counted from when it was asked for.
const FRESH: Duration = Duration::from_secs(5);

/// A set of nodes, and how many of them may be unavailable.
struct Pool {
    name: String,
    limit: usize,
    unavailable: BTreeSet<NodeName>,
    /// Those of them that hold no grant.
    down: BTreeSet<NodeName>,
}

#[derive(Default)]
pub(super) struct Budget {
    /// Why no disruption can be judged yet.
    unknown: Option<Blocker>,
    /// Why no healthy member can be spared.
    short: Option<Blocker>,
    pools: Vec<Pool>,
    /// The pools that each node is in.
    membership: BTreeMap<NodeName, Vec<usize>>,
    /// Restarting these takes nothing more away.
    down: BTreeSet<NodeName>,
    last: BTreeSet<NodeName>,
    /// A member of a quorum holds a grant, and no other may until it ends.
    busy: Option<Blocker>,
    /// Members that hold no grant, but whose agents may yet restart them.
    undecided: Vec<NodeName>,
    one_at_a_time: bool,
}

impl<'a> Engine<'a> {
    /// The members that serve, and etcd's leader. Reports can be seconds old, so the members themselves are asked.
    pub(super) fn serving(
        &mut self,
        tier: Tier,
        nodes: BTreeSet<NodeName>,
    ) -> Result<(&'a BTreeSet<NodeName>, Option<&'a NodeName>), Blocker> {
        let finding = self.ask(Errand::Members { tier, nodes });
        match finding.filter(|it| self.now.monotonic.saturating_sub(it.at) < FRESH).map(|it| &it.result) {
            Some(Found::Members { up, leader }) => Ok((up, leader.as_ref())),
            _ => Err(Urgency::Working.because("checking that the other members serve")),
        }
    }
}

impl Budget {
    pub fn new(engine: &mut Engine, nodes: &[Node], tier: Tier, disruptive: bool) -> Self {
        let mut budget = Self { one_at_a_time: !matches!(tier, Tier::Node | Tier::Agent), ..Self::default() };
        if !disruptive {
            return budget;
        }
        let disrupts = |turn: &Turn| turn.spends(tier);
        let mut granted = nodes.iter().filter(|node| node.assigned.turn.as_ref().is_some_and(disrupts));
        if tier == Tier::Node {
            budget.of_nodes(engine, nodes);
        } else if tier == Tier::Agent {
            budget.of_agents(engine, nodes);
        } else if granted.clone().next().is_none() {
            budget.of_members(engine, nodes, tier);
        }
        granted.clone().for_each(|node| budget.spend(node, Cost::Restart));
        // A skipped node shows no wait of its own to queue behind.
        if let Some(node) = granted.find(|node| engine.skips(node)) {
            let reason = format!("one at a time, and {} was skipped in the middle of its turn", node.name);
            budget.busy = Some(Urgency::Stalled.because(reason).next("bring that node back"));
        }
        budget
    }

    /// One member of etcd, one API server, or one host's controllers.
    fn of_members(&mut self, engine: &mut Engine, nodes: &[Node], tier: Tier) {
        let members = engine.members(tier);
        let says_down = |node: &&Node| {
            let mut steps = node.steps.values().filter(|step| step.tier() == tier);
            steps.any(|step| {
                matches!(node.state(&step.name), StepState::Unhealthy | StepState::Failed | StepState::Blocked)
            })
        };
        let said_down: BTreeSet<_> = nodes.iter().filter(says_down).map(|node| node.name.clone()).collect();
        let mut unavailable = said_down.clone();
        if holds_data(tier) {
            let (up, leader) = match engine.serving(tier, members.clone()) {
                Ok(answer) => answer,
                Err(blocker) => return self.unknown = Some(blocker),
            };
            unavailable = &members - up;
            self.last.extend(leader.cloned());
            // Those that are taken off serve while the ones that stay restart.
            let going = nodes.iter().filter(|node| node.changes_in(tier).any(|change| change.to.is_none()));
            self.last.extend(going.map(|node| node.name.clone()));
            if tier == Tier::Etcd {
                self.short = engine.etcd_is_short().or_else(|| engine.awaits_original_servers(up));
            }
        }
        self.down = &unavailable & &said_down;
        // As with a grant, a skip frees the place only where no data is at stake.
        let counted = nodes.iter().filter(|node| holds_data(tier) || !engine.skips(node));
        self.undecided = counted.filter(|node| node.is_undecided_in(tier)).map(|node| node.name.clone()).collect();
        self.membership = members.into_iter().map(|name| (name, vec![0])).collect();
        let name = match tier {
            Tier::Etcd => "etcd",
            Tier::ApiServer => "the API servers",
            _ => "the controller managers and schedulers",
        };
        self.pools.push(Pool { name: name.into(), limit: 1, down: unavailable.clone(), unavailable });
    }

    /// An agent's restart disturbs no pod, so a node that is down does not count, and the API need not be up.
    fn of_agents(&mut self, engine: &Engine, nodes: &[Node]) {
        let limit = engine.plan.spec().rollout.max_unavailable.of(nodes.len());
        let (name, unavailable, down) = ("the agents (rollout.maxUnavailable)".into(), [].into(), [].into());
        self.pools.push(Pool { name, limit, unavailable, down });
        self.membership = nodes.iter().map(|node| (node.name.clone(), vec![0])).collect();
        // The controller reaches etcd and the API through theirs.
        self.last = &engine.members(Tier::Etcd) | &engine.members(Tier::ApiServer);
    }

    fn of_nodes(&mut self, engine: &Engine, nodes: &[Node]) {
        let (spec, observed) = (engine.plan.spec(), engine.observed);
        let nodes: Vec<_> = nodes.iter().filter(|node| node.has_pods() && !engine.skips(node)).collect();
        if observed.kube.is_none() && !nodes.is_empty() {
            self.unknown = Some(
                Urgency::Stalled.because("the Kubernetes API cannot be reached, so nobody knows which nodes are up"),
            );
        }
        let mut pools: BTreeMap<String, (spec::Limit, Vec<&NodeName>)> = BTreeMap::new();
        for node in nodes {
            let role = observed.ledger.role(spec, node.name);
            let role = role.or(observed.ledger.entry(spec, node.name).map(Cow::Borrowed)).unwrap_or_default();
            let object = observed.kube_node(node.name);
            let mut join = |name, limit| pools.entry(name).or_insert((limit, Vec::new())).1.push(node.name);
            join("the cluster (rollout.maxUnavailable)".into(), spec.rollout.max_unavailable);
            for (group, limit) in role.groups.iter().filter_map(|it| Some((it, spec.groups.get(it)?.max_unavailable?)))
            {
                join(format!("group {group}"), limit);
            }
            let zone = object.and_then(|it| it.labels.get(&spec.rollout.zone_label));
            if let Some((zone, limit)) = zone.zip(spec.rollout.max_unavailable_per_zone) {
                join(format!("zone {zone}"), limit);
            }
            if role.is_in(spec::CONTROL_PLANE) || role.is_in(spec::ETCD) {
                join("the control plane".into(), spec::Limit::Count(1));
                self.last.insert(node.name.clone());
            }
            if !object.is_some_and(|it| it.ready) {
                self.down.insert(node.name.clone());
            }
        }
        for (name, (limit, members)) in pools {
            members.iter().for_each(|&node| self.membership.entry(node.clone()).or_default().push(self.pools.len()));
            let unavailable: BTreeSet<_> =
                members.iter().filter(|&&node| self.down.contains(node)).map(|&node| node.clone()).collect();
            self.pools.push(Pool { name, limit: limit.of(members.len()), down: unavailable.clone(), unavailable });
        }
    }

    /// Nodes that are down go first, since the change may be their cure. etcd's leader and the control plane go last.
    pub fn rank(&self, node: &Node) -> (bool, bool) {
        (!self.down.contains(node.name), self.last.contains(node.name))
    }

    pub fn allows(&self, node: &Node, cost: Cost) -> Result<(), Blocker> {
        if cost == Cost::Nothing {
            return Ok(());
        }
        if let Some(blocker) = self.busy.as_ref().or(self.unknown.as_ref()) {
            return Err(blocker.clone());
        }
        if self.down.contains(node.name) {
            return Ok(());
        }
        self.short.clone().map_or(Ok(()), Err)?;
        for pool in self.membership.get(node.name).into_iter().flatten().map(|&index| &self.pools[index]) {
            if pool.unavailable.len() - usize::from(pool.unavailable.contains(node.name)) >= pool.limit {
                let down: Vec<_> = pool.down.iter().filter(|&it| it != node.name).take(3).map(|it| &**it).collect();
                let spent = format!("the budget of {} is spent", pool.name);
                return Err(match down.join(", ") {
                    down if down.is_empty() => Urgency::Queued.because(spent),
                    down => Urgency::Stalled.because(format!("{spent}: {down} is down")).next("bring that node back"),
                });
            }
        }
        match self.undecided.iter().find(|&it| it != node.name) {
            Some(other) => Err(Urgency::Stalled.because(format!("one at a time, and {other} may still restart"))),
            None => Ok(()),
        }
    }

    pub fn spend(&mut self, node: &Node, cost: Cost) {
        if cost == Cost::Nothing {
            return;
        }
        if self.one_at_a_time {
            self.busy = Some(Urgency::Queued.because(format!("one at a time, and it is {}'s turn", node.name)));
        }
        // It is now unavailable by grant, which needs nobody's attention.
        self.down.remove(node.name);
        for &index in self.membership.get(node.name).into_iter().flatten() {
            self.pools[index].unavailable.insert(node.name.clone());
            self.pools[index].down.remove(node.name);
        }
    }
}
