//! Taking roles off a node, and the node out of the cluster. A role comes off in an ordinary turn, under the same
//! drains, budgets and gates as any change. A node that leaves loses all of its roles, is cleaned, and is forgotten.

use std::time::Duration;

use towline_proto::{Ipv6Peer, NodeName, Peers, StepState};

use super::{Blocker, Change, Engine, Errand, Job, Observed, Urgency, node::Node};
use crate::{
    Plan, Steps, Target,
    ledger::{Amendment, Leaving, Move},
    render::{API_PORT, APISERVER, CONTROLLER_MANAGER, ETCD, KUBELET},
};

/// The steps whose end the rest of the cluster notices.
const ROLES: [&str; 5] = [ETCD, APISERVER, CONTROLLER_MANAGER, "kube-scheduler", KUBELET];

/// It closes the ports of the roles that go.
const FIREWALL: &str = "firewall";

const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

static NO_STEPS: Steps = Steps::new();

fn ends_role(change: &Change) -> bool {
    change.to.is_none() && ROLES.contains(&&*change.from.name)
}

impl<'a> Engine<'a> {
    /// The leaving nodes that still have a role. The rest of their steps stay until the host is cleaned.
    pub(super) fn leaving_nodes(&self) -> Vec<Node<'a>> {
        let observed = self.observed;
        let busy = observed.ledger.turnover.leaving.iter().filter(|(name, leaving)| self.has_role(name, leaving));
        let node = |(name, _): (&'a NodeName, _)| {
            let mut node = Node::new(name, &NO_STEPS, observed);
            node.changes.retain(ends_role);
            node
        };
        busy.map(node).collect()
    }

    fn has_role(&self, name: &NodeName, leaving: &Leaving) -> bool {
        let (ledger, assigned) = (&self.observed.ledger, self.observed.assigned.get(name));
        let runs = assigned.is_some_and(|it| it.turn.is_some() || ROLES.iter().any(|step| it.digest(step).is_some()));
        !leaving.at_once && (runs || ledger.is_voter(name) || ledger.is_learner(name))
    }

    /// Sets aside the changes that must wait for something to be added first.
    pub(super) fn hold_back(&mut self, nodes: &mut [Node<'a>]) {
        let mut newcomer = None;
        for node in nodes {
            let sheds = node.changes.iter().any(ends_role);
            self.unseat(node);
            let api_server = node.changes.iter().find_map(|it| it.to.filter(|step| step.name == APISERVER));
            if let Some(Err(blocker)) = api_server.map(|step| self.awaits_voters(step)) {
                self.withhold(node, blocker, |change| change.from.name == APISERVER);
            }
            if !sheds {
                continue;
            }
            let is_control = [ETCD, APISERVER].iter().any(|step| node.assigned.digest(step).is_some());
            let is_for_next_pass = is_control && self.is_joining();
            let blocker = if is_for_next_pass {
                Urgency::Queued.because("etcd's new members join first")
            } else if let Some(new) = newcomer.get_or_insert_with(|| self.newcomer()).filter(|it| *it != node.name) {
                Urgency::Working.because(format!("{new} is installed first"))
            } else if node.changes.iter().any(|it| ends_role(it) && it.from.name == APISERVER) && !self.keeps_api() {
                Urgency::Stalled.because("no API server that stays is healthy").next("bring one up first")
            } else {
                if node.assigned.digest(ETCD).is_some() && !node.steps.contains_key(ETCD) {
                    let blocker = Urgency::Queued.because("it leaves etcd first").of(ETCD);
                    self.unstarted |= self.withhold(node, blocker, |change| change.from.name == FIREWALL);
                }
                continue;
            };
            let withheld = self.withhold(node, blocker, |change| change.to.is_none() || change.from.name == FIREWALL);
            self.unstarted |= withheld && !is_for_next_pass;
        }
    }

    /// Returns whether the rollout has anything to wait for. A change that has its grant already goes on.
    fn withhold(&mut self, node: &mut Node, blocker: Blocker, which: impl Fn(&Change) -> bool) -> bool {
        let (turn, before) = (node.assigned.turn.as_ref(), node.changes.len());
        node.changes.retain(|it| !which(it) || turn.is_some_and(|turn| turn.before.contains_key(&it.from.name)));
        let waits = node.changes.len() < before && !self.skips(node);
        if waits {
            self.wait(node.target(), blocker);
        }
        waits
    }

    /// A node of the spec that is getting its kubelet or API server. The pods of those that go may need the room.
    fn newcomer(&self) -> Option<&'a NodeName> {
        let (plan, observed) = (self.plan, self.observed);
        plan.spec().nodes.keys().filter(|name| !self.rollout.skipped.contains(*name)).find(|&name| {
            let Some((steps, report)) = plan.steps_of(name).zip(observed.reports.get(name)) else { return false };
            let is_new = !observed.assigned.get(name).is_some_and(|it| it.installed || it.confirmed);
            let never_ran = |step: &&str| report.steps.get(*step).is_none_or(|it| it.running.is_empty());
            let mut coming = [KUBELET, APISERVER].into_iter().filter(|step| steps.contains_key(*step));
            !observed.ledger.is_leaving(name) && coming.any(|step| is_new || never_ran(&step))
        })
    }

    fn keeps_api(&self) -> bool {
        let mut staying = self.plan.nodes().filter(|(_, steps)| steps.contains_key(APISERVER));
        staying.any(|(name, _)| {
            let reported = self.observed.reports.get(name).and_then(|it| it.steps.get(APISERVER));
            reported.is_some_and(|it| matches!(it.state(), StepState::Healthy | StepState::Reverted))
        })
    }

    /// Whether a node has lost its kubelet for good, so that its Node must go.
    pub(super) fn has_shed_kubelet(&self, node: &Node) -> bool {
        let role = self.observed.ledger.role(self.plan.spec(), node.name);
        let is_off = node.assigned.digest(KUBELET).is_none() && node.assigned.turn.is_none();
        is_off && !node.steps.contains_key(KUBELET) && !role.is_some_and(|it| it.has_kubelet())
    }

    pub(super) fn delete_node(&mut self, name: &NodeName) -> Result<(), Blocker> {
        self.require(Errand::Turnover(Job::DeleteNode(name.clone())), &format!("deleting the Node {name}"))?;
        match self.observed.kube.as_ref().is_some_and(|all| !all.contains_key(&**name)) {
            true => Ok(()),
            false => Err(Urgency::Working.because(format!("waiting for the Node {name} to go"))),
        }
    }

    /// The pass does not end until the members and the nodes are the plan's.
    pub(super) fn turn_over(&mut self, nodes: &[Node<'a>]) {
        let done = [self.change_members(nodes), self.see_off()];
        self.unstarted |= done.contains(&false);
    }

    /// Cleans and forgets the leaving nodes that have no role left. Returns whether this pass waits for none.
    pub(super) fn see_off(&mut self) -> bool {
        let turnover = &self.observed.ledger.turnover;
        let mut done = turnover.stale_nodes.is_empty();
        for name in &turnover.stale_nodes {
            match self.delete_node(name) {
                Ok(()) => self.record(Move::NodeDeleted(name.clone())),
                Err(blocker) => self.wait(Target::Cluster, blocker),
            }
        }
        for (name, leaving) in turnover.leaving.iter() {
            let is_control = self.observed.assigned.get(name).is_some_and(|it| it.digest(APISERVER).is_some())
                || self.observed.ledger.is_voter(name);
            if self.rollout.skipped.contains(name) || is_control && !leaving.at_once && self.is_joining() {
                continue;
            }
            done = false;
            let outcome = match self.has_role(name, leaving) {
                true => Err(Urgency::Queued.because("it is leaving the cluster")),
                false => self.clean(name, leaving).map(|()| self.forget(name)),
            };
            if let Err(blocker) = outcome {
                let blocker = match self.observed.reports.contains_key(name) {
                    true => blocker,
                    false => Urgency::Stalled
                        .because("it is leaving, and waits for its agent to connect")
                        .next(format!("if the host is gone for good, `towline node remove {name} --force`")),
                };
                self.wait(Target::Node(name.clone()), blocker);
            }
        }
        done
    }

    fn clean(&mut self, name: &NodeName, leaving: &Leaving) -> Result<(), Blocker> {
        if !self.observed.is_being_cleaned(name) {
            self.rollout.why_stopped().map_or(Ok(()), |reason| Err(Urgency::Queued.because(reason)))?;
            if !leaving.at_once && self.observed.kube_node(name).is_some_and(|it| it.step.is_some()) {
                self.delete_node(name)?;
            }
        }
        self.clean_host(name)
    }

    fn forget(&mut self, name: &NodeName) {
        self.rollout.skipped.remove(name);
        self.observed.ledger.nodes.get(name).into_iter().for_each(|it| self.record(Move::Forget(name.clone(), it.key)));
    }

    /// Forgets the pool nodes that have been gone for their group's time. The time runs only while Kubernetes can be
    /// asked and agrees, so a controller that was down or is cut off forgets nobody. Returns whether any was forgotten.
    pub(super) fn forget_missing(&mut self) -> bool {
        let (observed, spec, mut any) = (self.observed, self.plans.last().spec(), false);
        let Some(objects) = &observed.kube else { return false };
        for (name, enrolled) in &observed.ledger.nodes {
            let Some(pool) = enrolled.pool.as_ref().filter(|_| !observed.reports.contains_key(name)) else { continue };
            if spec.nodes.contains_key(name) || objects.get(&**name).is_some_and(|it| it.ready) {
                continue;
            }
            let set =
                [&**pool, crate::spec::WORKER].into_iter().find_map(|it| spec.groups.get(it)?.forget_after_seconds);
            let time = set.map_or(FORGET_AFTER, |seconds| Duration::from_secs(seconds.into()));
            if !time.is_zero() && self.require(Errand::Turnover(Job::Miss(name.clone(), time)), "").is_ok() {
                self.forget(name);
                any = true;
            }
        }
        any
    }
}

impl Observed {
    /// From here on a departure cannot be called off.
    pub fn is_being_cleaned(&self, name: &NodeName) -> bool {
        self.assigned.get(name).is_some_and(|it| it.assignment.leave.is_some())
    }

    pub(super) fn amend(&mut self, amendment: &Amendment) {
        self.ledger.amend(amendment);
        if let Some(Move::Forget(name, _)) = amendment.as_move()
            && !self.ledger.nodes.contains_key(name)
        {
            self.assigned.remove(name);
            self.reports.remove(name);
            self.agents.remove(name);
        }
    }

    /// The plan's table of peers, with the pods and API servers that it has dropped and that still run.
    pub fn peers(&self, plan: &Plan) -> Peers {
        let (ledger, spec, mut peers) = (&self.ledger, plan.spec(), plan.peers(&self.ledger));
        for (name, assigned) in &self.assigned {
            let lingers =
                |step| assigned.digest(step).is_some() && !plan.steps_of(name).is_some_and(|it| it.contains_key(step));
            let Some(address) = ledger.address(spec, name) else { continue };
            if lingers(APISERVER) {
                peers.api_servers.push(format!("{address}:{API_PORT}"));
            }
            let range = ledger.nodes.get(name).and_then(|it| it.pod_range);
            if let Some(range) = range.filter(|_| lingers(KUBELET) && spec.network.builtin_backend().is_some()) {
                peers.pod_ranges.insert(range.to_string(), address.to_string());
                let ipv6 = spec.network.ipv6_range(range).zip(ledger.ipv6_address(spec, name));
                peers.ipv6.extend(ipv6.map(|(pods, address)| {
                    (range.to_string(), Ipv6Peer { pod_range: pods.to_string(), address: address.to_string() })
                }));
            }
        }
        peers
    }
}
