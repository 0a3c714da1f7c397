//! etcd's own list of members, and hosts that come and go.

use std::{collections::BTreeMap, net::Ipv4Addr};

use towline_plan::{
    advance::{Errand, Found, Job},
    ledger::{Amendment, Move},
    render::{self, APISERVER, Admission, ETCD},
};
use towline_proto::{Digest, NodeName, Permit};

use super::World;

pub struct Seat {
    pub id: u64,
    pub node: NodeName,
    /// Of the host that has its data.
    key: Digest,
    pub votes: bool,
}

#[derive(Default)]
pub struct Etcd {
    pub seats: BTreeMap<Ipv4Addr, Seat>,
    /// As `+cp2` for a promotion and `-cp1` for a removal.
    pub changes: Vec<String>,
    last_id: u64,
}

impl World {
    /// Enrols a host once plans exist, as the server does.
    pub fn join(&mut self, name: &NodeName, pool: Option<&str>) {
        self.enrol(name);
        let enrolled = self.observed.ledger.nodes.get_mut(name).unwrap();
        enrolled.key = Digest::of(format!("{name} at {:?}", self.now.monotonic));
        enrolled.pool = pool.map(|it| it.parse().unwrap());
        self.extend_plans();
    }

    fn extend_plans(&mut self) {
        let spec = self.plans().active.spec().clone();
        self.observed.ledger.allot(&spec);
        let mut ahead = self.observed.ledger.clone();
        for number in Vec::from_iter(self.plans().all().map(|it| it.header.number)) {
            let plan = &mut self.history[number as usize - 1];
            self.observed.rollout.owed(&plan.header).iter().for_each(|it| ahead.amend(it));
            plan.extend(&ahead);
            self.observed.learn(plan);
        }
        self.plans = None;
        self.follow_rollout();
    }

    fn seat(&mut self, node: &NodeName, address: Ipv4Addr, votes: bool) {
        self.etcd.last_id += 1;
        let (id, key) = (self.etcd.last_id, self.observed.ledger.nodes[node].key);
        self.etcd.seats.insert(address, Seat { id, node: node.clone(), key, votes });
    }

    /// What the server and the hosts do once these are recorded.
    pub(super) fn follow_amendments(&mut self, amendments: &[Amendment]) {
        for amendment in amendments {
            if let Amendment::Etcd(cluster) = amendment {
                self.etcd.seats.clear();
                cluster.members.iter().for_each(|(node, address)| self.seat(node, *address, true));
            } else if let Some(Move::Forget(name, _)) = amendment.as_move() {
                self.history.iter_mut().for_each(|plan| plan.forget(name));
                self.former.extend(self.hosts.remove_entry(name));
            }
        }
        if amendments.iter().any(|it| it.as_move().is_some()) {
            self.extend_plans();
        }
    }

    fn is_up(&self, seat: &Seat) -> bool {
        let is_same = self.observed.ledger.nodes.get(&seat.node).is_some_and(|it| it.key == seat.key);
        is_same && self.hosts[&seat.node].serves(ETCD)
    }

    /// Whether the other voters are a quorum of a cluster that lacks this member.
    pub fn has_quorum_without(&self, address: Option<Ipv4Addr>) -> bool {
        let voters = self.etcd.seats.iter().filter(|(it, seat)| seat.votes && Some(**it) != address);
        voters.clone().filter(|(_, seat)| self.is_up(seat)).count() > voters.count() / 2
    }

    pub(super) fn run_job(&mut self, job: &Job) -> Found {
        let pending = |reason: &str| Found::Pending(reason.into());
        match job {
            Job::Miss(_, time) => {
                let since = self.observed.findings.get(&Errand::Turnover(job.clone())).map(|it| it.since);
                if since.is_some_and(|it| self.now.monotonic - it >= *time) { Found::Done } else { pending("asleep") }
            }
            Job::DeleteNode(_) if !self.has_api() => pending("connection refused"),
            Job::DeleteNode(name) => self.kube.remove(&**name).map_or(Found::Done, |_| pending("deleted")),
            _ if !self.has_quorum() => pending("no quorum answers"),
            Job::AddLearner(address) => {
                if !self.etcd.seats.contains_key(address) {
                    assert!(self.etcd.seats.values().all(|it| it.votes), "etcd gets a second learner");
                    if !self.etcd.seats.values().all(|it| self.is_up(it)) {
                        return pending("unhealthy cluster");
                    }
                    let node = self.observed.ledger.turnover.learner.clone().unwrap().0;
                    self.seat(&node, *address, false);
                }
                let peers = self.etcd.seats.iter().map(|(address, seat)| (seat.id, render::peer_url(*address)));
                Found::Admitted(Admission { id: self.etcd.seats[address].id, peers: peers.collect() })
            }
            Job::Find(address) => {
                self.etcd.seats.get(address).map_or(Found::Done, |it| Found::Seated { votes: it.votes })
            }
            Job::Promote(address) if self.etcd.seats[address].votes => Found::Done,
            Job::Promote(address) if !self.is_up(&self.etcd.seats[address]) => pending("not in sync"),
            Job::Promote(address) => {
                let seat = self.etcd.seats.get_mut(address).unwrap();
                seat.votes = true;
                self.etcd.changes.push(format!("+{}", seat.node));
                Found::Done
            }
            Job::StepDown(_, heir) => {
                self.leader = Some(self.etcd.seats[heir].node.clone());
                Found::Done
            }
            Job::RemoveMembers(addresses) => {
                for address in addresses {
                    if self.has_quorum_without(Some(*address)) {
                        self.etcd.changes.extend(self.etcd.seats.remove(address).map(|it| format!("-{}", it.node)));
                    }
                }
                let refused = addresses.iter().any(|it| self.etcd.seats.contains_key(it));
                if refused { pending("unhealthy cluster") } else { Found::Done }
            }
        }
    }

    /// A voter goes only if no API server uses it, and the rest can do without it.
    pub(super) fn check_retirement(&self, name: &NodeName) {
        let Some(&address) = self.observed.ledger.etcd.as_ref().unwrap().members.get(name) else { return };
        for (other, host) in self.hosts.iter().filter(|(it, _)| !self.observed.rollout.skipped.contains(*it)) {
            let running = host.records.get(APISERVER).and_then(|it| self.observed.step(&it.running));
            assert!(!running.is_some_and(|it| render::etcd_servers(it).contains(&address)), "{other} uses {name}");
        }
        let rest = Vec::from_iter(self.etcd.seats.values().filter(|it| it.votes && it.node != *name));
        let lost = rest.iter().filter(|it| self.is_known_lost(&self.hosts[&it.node], ETCD)).count();
        assert!(2 * lost < rest.len(), "{name} leaves etcd with no quorum");
    }

    /// A learner's permit names etcd's members as they are, and goes to the host that etcd expects.
    pub(super) fn check_permit(&self, name: &NodeName, permit: &Permit) {
        let Some(id) = permit.id.strip_prefix("existing/") else { return };
        let seat = self.etcd.seats.values().find(|it| format!("{:x}", it.id) == id).unwrap();
        assert!(!seat.votes && seat.node == *name && seat.key == self.observed.ledger.nodes[name].key);
        assert_eq!(permit.text.matches("https://").count(), self.etcd.seats.len());
        assert!(!self.hosts[name].records.contains_key(ETCD), "{name} joins over a member that still runs");
    }
}
