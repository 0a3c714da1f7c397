//! Changes to etcd's members, one at a time. A new one joins as a learner, and votes once it has caught up. An old one
//! goes after the new, once no API server uses it, and only if a quorum of the rest answers.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use towline_proto::{NodeName, Permit, Tier};

use super::{Action, Blocker, Engine, Errand, Found, Urgency, node::Node};
use crate::{
    Target,
    ledger::{EtcdCluster, Move},
    render::{self, APISERVER, ETCD},
    spec,
};

/// Longer than etcd refuses changes after one of them.
const PATIENCE: Duration = Duration::from_secs(30);

const RESTORE: &str = "bring a quorum of its members back, or run `towline etcd restore`";

/// The controller's part in a change of members or nodes. Members go by peer address, since their names need not be
/// their nodes'.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Finds `Found::Admitted`.
    AddLearner(Ipv4Addr),
    Promote(Ipv4Addr),
    /// Finds `Found::Seated`, and is done if etcd has no such member.
    Find(Ipv4Addr),
    /// Has the leader on a node hand over to another member. It is done even if that fails.
    StepDown(NodeName, Ipv4Addr),
    RemoveMembers(BTreeSet<Ipv4Addr>),
    /// And keeps its kubelet from making it again.
    DeleteNode(NodeName),
    /// Done once it has been asked for, with no break, for this long.
    Miss(NodeName, Duration),
}

impl<'a> Engine<'a> {
    pub(super) fn record(&mut self, change: Move) {
        let action = Action::Amend(change.into());
        if !self.decision.actions.contains(&action) {
            self.decision.actions.push(action);
        }
    }

    /// Whether this pass is the one in which members join. Nothing is taken from the control plane until the next.
    pub(super) fn is_joining(&self) -> bool {
        let mut queued = self.plans.queued.iter().flat_map(|plan| &plan.header.amendments);
        self.observed.ledger.invited(self.plan.spec()).next().is_some()
            || queued.any(|it| it.as_move() == Some(&Move::List))
    }

    /// Why etcd can spare no healthy member for a restart, even if all that have a node answer.
    pub(super) fn etcd_is_short(&self) -> Option<Blocker> {
        let (ledger, spec) = (&self.observed.ledger, self.plan.spec());
        let voters = ledger.etcd.as_ref()?.members.len();
        if ledger.turnover.learner.is_some() || !ledger.turnover.retired.is_empty() {
            return Some(Urgency::Queued.because("etcd's members change first"));
        }
        // The preview of a spec with one member says that the API will be down.
        (voters < 3 && spec.members(spec::ETCD).count() > 1).then(|| {
            let reason = format!("a restart would stop etcd, which has only {voters} of its members");
            Urgency::Stalled.because(reason).next("let the missing members join")
        })
    }

    /// A member that is to go runs until etcd has let go of it. After that its step needs no grant.
    pub(super) fn unseat(&mut self, node: &mut Node) {
        let ledger = &self.observed.ledger;
        if ledger.etcd.is_none() || node.assigned.digest(ETCD).is_none() {
            return;
        }
        let is_member = ledger.is_voter(node.name) || ledger.is_learner(node.name);
        if is_member && node.steps.contains_key(ETCD) {
            return;
        }
        node.changes.retain(|change| change.from.name != ETCD);
        let in_turn = node.assigned.turn.as_ref().is_some_and(|turn| turn.tier == Tier::Etcd);
        if self.skips(node) {
            return;
        }
        if is_member || in_turn || !ledger.turnover.retired.is_empty() {
            self.wait(node.target(), Urgency::Queued.because("it leaves etcd first").of(ETCD));
        } else if node.report.is_none() {
            self.wait(node.target(), node.absence());
        } else if let Err(blocker) = self.confirm_unseated(node.name) {
            self.wait(node.target(), blocker.of(ETCD));
        } else {
            node.remove(ETCD);
        }
    }

    /// A ledger from a backup may not know of a member, so etcd has the last word before one is stopped.
    fn confirm_unseated(&mut self, name: &NodeName) -> Result<(), Blocker> {
        let ledger = &self.observed.ledger;
        let Some(address) = ledger.address(self.plan.spec(), name) else { return Ok(()) };
        match self.ask(Errand::Turnover(Job::Find(address))).map(|it| &it.result) {
            Some(Found::Seated { votes: true }) => self.record(Move::Voter(name.clone(), address)),
            Some(Found::Seated { .. }) if ledger.turnover.learner.is_none() => {
                self.record(Move::Learner(name.clone(), address));
            }
            _ => {}
        }
        self.ask_etcd(Job::Find(address), "asking whether it is a member")
    }

    /// For a node that does not vote.
    pub(super) fn learner_permit(&mut self, node: &Node) -> Result<Permit, Blocker> {
        let turnover = &self.observed.ledger.turnover;
        let Some((_, address)) = turnover.learner.as_ref().filter(|(name, _)| name == node.name) else {
            return Err(match turnover.invited.contains(node.name) {
                true => Urgency::Queued.because("members join etcd one at a time"),
                false => Urgency::Fatal.because("it is no member of etcd").next("run `towline apply`"),
            });
        };
        let job = Job::AddLearner(*address);
        match self.ask(Errand::Turnover(job.clone())).map(|it| &it.result) {
            Some(Found::Admitted(admission)) => Ok(admission.permit(node.name)),
            _ => self.ask_etcd(job, "adding it as a learner").and(Err(Urgency::Working.because("adding it"))),
        }
    }

    fn ask_etcd(&mut self, job: Job, doing: &str) -> Result<(), Blocker> {
        let errand = Errand::Turnover(job);
        let is_late = self.age(&errand) > PATIENCE;
        self.require(errand, doing).map_err(|blocker| match blocker.urgency {
            Urgency::Working if is_late => Blocker { urgency: Urgency::Stalled, ..blocker }
                .next(format!("see `journalctl -u etcd`; if it has no quorum, {RESTORE}")),
            _ => blocker,
        })
    }

    /// Takes the next step towards the spec's members. Returns whether this pass has none left to take.
    pub(super) fn change_members(&mut self, nodes: &[Node<'a>]) -> bool {
        let (ledger, spec) = (&self.observed.ledger, self.plan.spec());
        let Some(etcd) = &ledger.etcd else { return true };
        let is_going = |name: &&NodeName| !spec.is_etcd(name) && !self.rollout.skipped.contains(*name);
        let going: Vec<_> = etcd.members.keys().filter(is_going).collect();
        let turnover = &ledger.turnover;
        let blocker = if etcd.members.is_empty() {
            let next = "once the new hosts have joined, run `towline etcd restore`";
            Err(Urgency::Fatal.because("no member is left, and an empty one never takes its place").next(next))
        } else if !turnover.retired.is_empty() {
            let job = Job::RemoveMembers(turnover.retired.clone());
            self.ask_etcd(job, "removing a member").map(|()| self.record(Move::Removed(turnover.retired.clone())))
        } else if let Some((name, address)) = &turnover.learner {
            self.promote(name, *address)
        } else if ledger.invited(spec).next().is_some() {
            self.may_change_members(nodes).and_then(|()| self.choose_learner(nodes))
        } else if !going.is_empty() && !self.is_joining() {
            self.may_change_members(nodes).and_then(|()| self.retire_one(etcd, &going))
        } else {
            // A step that has outlived its member is still to come off.
            let lingers = |node: &Node| node.assigned.digest(ETCD).is_some() && !ledger.is_voter(node.name);
            return !nodes.iter().any(|node| lingers(node) && !self.skips(node));
        };
        blocker.unwrap_or_else(|it| self.wait(Target::Cluster, it.of(ETCD)));
        false
    }

    fn may_change_members(&self, nodes: &[Node]) -> Result<(), Blocker> {
        if let Some(reason) = self.rollout.why_stopped() {
            return Err(Urgency::Queued.because(reason));
        }
        let Some(node) = nodes.iter().find(|node| node.assigned.turn.as_ref().is_some_and(|it| it.spends(Tier::Etcd)))
        else {
            return Ok(());
        };
        let urgency = if self.skips(node) { Urgency::Stalled } else { Urgency::Queued };
        Err(urgency.because(format!("its members change once {} has restarted its own", node.name)))
    }

    fn choose_learner(&mut self, nodes: &[Node]) -> Result<(), Blocker> {
        let (ledger, spec) = (&self.observed.ledger, self.plan.spec());
        let is_ready = |node: &&Node| {
            let is_clear = !node.assigned.assignment.remove.iter().any(|it| it == ETCD) || node.has_removed(ETCD);
            let is_staged = node.steps.get(ETCD).is_some_and(|step| node.has_staged(step));
            is_staged && is_clear && node.assigned.digest(ETCD).is_none() && node.hold().is_none() && !self.skips(node)
        };
        let mut invited = nodes.iter().filter(|node| ledger.turnover.invited.contains(node.name));
        let Some((name, address)) =
            invited.find(is_ready).and_then(|it| Some((it.name, ledger.address(spec, it.name)?)))
        else {
            let names: Vec<_> = ledger.invited(spec).map(|name| &**name).collect();
            return Err(Urgency::Working.because(format!("waiting for {} to join it", names.join(", "))));
        };
        // A learner serves no client. But etcd must not stay short of a member for an API server that cannot restart.
        let windows = &spec.rollout.windows;
        let may_restart = !self.disruptive.contains(&Tier::Etcd)
            && (windows.is_empty() || windows.iter().any(|window| window.is_open(self.now.unix_seconds)));
        let users = nodes.iter().filter(|node| self.etcd_servers(node.name).any(|it| it.contains(&address)));
        let will_drop =
            |node: &&Node| node.steps.get(APISERVER).is_some_and(|it| !render::etcd_servers(it).contains(&address));
        let is_present = |node: &Node| node.report.is_some() && node.hold().is_none() && !self.skips(node);
        let users: Vec<_> = users.filter(will_drop).collect();
        let all_present = nodes.iter().filter(|node| node.assigned.digest(APISERVER).is_some()).all(is_present);
        if let Some(user) = users.first().filter(|_| may_restart && all_present) {
            return Err(
                Urgency::Queued.because(format!("{name} joins once the API server on {} has dropped it", user.name))
            );
        }
        self.record(Move::Learner(name.clone(), address));
        Ok(())
    }

    fn promote(&mut self, name: &NodeName, address: Ipv4Addr) -> Result<(), Blocker> {
        if !self.observed.ledger.invited(self.plan.spec()).any(|it| it == name) {
            self.record(Move::Retire(name.clone()));
            return Ok(());
        }
        if self.observed.assigned.get(name).is_none_or(|it| it.digest(ETCD).is_none()) {
            return Err(Urgency::Working.because(format!("{name} is joining")));
        }
        self.ask_etcd(Job::Promote(address), &format!("waiting for {name} to catch up"))?;
        self.record(Move::Voter(name.clone(), address));
        Ok(())
    }

    /// Members that are down go first, and the leader last.
    fn retire_one(&mut self, etcd: &EtcdCluster, going: &[&NodeName]) -> Result<(), Blocker> {
        let staying = etcd.members.iter().filter(|(name, _)| self.plan.spec().is_etcd(name));
        let kept: BTreeSet<_> = staying.clone().map(|(_, address)| *address).collect();
        let dropped: BTreeSet<_> = going.iter().filter_map(|&name| etcd.members.get(name).copied()).collect();
        for name in self.observed.assigned.keys() {
            let is_skipped = self.rollout.skipped.contains(name);
            if is_skipped && self.etcd_servers(name).any(|it| it.is_disjoint(&kept)) {
                let reason = format!("the API server on {name} was skipped, and knows no member that stays");
                return Err(Urgency::Stalled.because(reason).next("bring that node back, then `towline apply`"));
            }
            if !is_skipped && self.etcd_servers(name).any(|it| !it.is_disjoint(&dropped)) {
                return Err(
                    Urgency::Working.because(format!("the API server on {name} still uses a member that is to go"))
                );
            }
        }
        let (up, leader) = self.serving(Tier::Etcd, etcd.members.keys().cloned().collect())?;
        let Some(&name) = going.iter().min_by_key(|&&name| (up.contains(name), leader == Some(name))) else {
            return Ok(());
        };
        let down: Vec<_> = etcd.members.keys().filter(|&it| it != name && !up.contains(it)).map(|it| &**it).collect();
        if 2 * down.len() >= etcd.members.len() - 1 {
            let reason = format!("without {name} it would have no quorum: {} is down", down.join(", "));
            return Err(Urgency::Stalled.because(reason).next("bring that node back"));
        }
        let heir = staying.filter(|(name, _)| up.contains(*name)).map(|(_, address)| *address).next();
        if let Some(heir) = heir.filter(|_| leader == Some(name)) {
            self.ask_etcd(Job::StepDown(name.clone(), heir), "moving its leader")?;
        }
        self.record(Move::Retire(name.clone()));
        Ok(())
    }

    /// The members of each version of an API server that a node may be running.
    fn etcd_servers(&self, node: &NodeName) -> impl Iterator<Item = BTreeSet<Ipv4Addr>> + use<'a> {
        let observed = self.observed;
        let assigned = observed.assigned.get(node);
        let running = observed.reports.get(node).and_then(|it| it.steps.get(APISERVER)?.running.parse().ok());
        let before = assigned.and_then(|it| it.turn.as_ref()?.before.get(APISERVER).copied());
        let versions = [assigned.and_then(|it| it.digest(APISERVER)), running, before];
        versions.into_iter().flatten().filter_map(|it| observed.steps.get(&it)).map(|it| render::etcd_servers(it))
    }

    /// An API server of a node that joins etcd is rendered with all who do, so it waits until they vote.
    pub(super) fn awaits_voters(&self, step: &towline_proto::Step) -> Result<(), Blocker> {
        let (ledger, spec) = (&self.observed.ledger, self.plan.spec());
        if step.name != APISERVER {
            return Ok(());
        }
        let used = render::etcd_servers(step);
        match ledger.invited(spec).find(|name| ledger.address(spec, name).is_some_and(|it| used.contains(&it))) {
            Some(name) => Err(Urgency::Queued.because(format!("waiting for {name} to join etcd")).of(APISERVER)),
            None => Ok(()),
        }
    }
}
