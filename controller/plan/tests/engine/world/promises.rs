//! What must hold after every event, stated without the engine's own code.

use std::{collections::BTreeMap, time::Duration};

use towline_plan::{
    Cost, Target,
    advance::{Action, Assigned, Turn, Urgency},
    ledger::{Amendment, Floor, Move},
    render::{APISERVER, ETCD, IMAGES, KUBELET, etcd_servers},
    spec::Limit,
};
use towline_proto::{NodeName, Report, Tier};

use super::{Host, World};

/// No controller can know of a power cut that is newer than its last question.
const UNNOTICED: Duration = Duration::from_secs(5);

impl World {
    fn minor(&self, digest: &str) -> Option<u32> {
        Some(self.observed.step(digest)?.release.as_ref()?.minor)
    }

    fn is_granted(&self, name: &NodeName, tier: Tier) -> bool {
        let counts = |turn: &Turn| turn.tier == tier || !self.observed.rollout.skipped.contains(name);
        let turn = self.observed.assigned.get(name).and_then(|it| it.turn.as_ref());
        turn.is_some_and(|it| it.cost > Cost::Nothing && counts(it))
    }

    /// `floors` are those that were stored before this decision.
    pub(super) fn check_action(&mut self, action: &Action, floors: &BTreeMap<Tier, Floor>) {
        match action {
            // A restore founds etcd anew, and has its snapshot already.
            Action::Amend(_) if matches!(self.plans().active.header.amendments[..], [Amendment::Data(_), ..]) => {}
            Action::Amend(Amendment::Etcd(_)) => assert_eq!(self.observed.ledger.etcd, None, "etcd is founded twice"),
            Action::Amend(Amendment::Floor(tier, new)) if floors.contains_key(tier) => {
                assert_eq!(new.minor, floors[tier].minor + 1, "a floor rises by one");
                assert!(self.snapshots.contains(&new.plan), "a floor rises without a snapshot");
            }
            Action::Amend(Amendment::Turnover(Move::Retire(name))) => self.check_retirement(name),
            Action::Assign(name, new) => self.check_assignment(name, new, floors),
            _ => {}
        }
    }

    fn check_assignment(&mut self, name: &NodeName, new: &Assigned, floors: &BTreeMap<Tier, Floor>) {
        let old = self.observed.assigned.get(name).cloned().unwrap_or_default();
        assert!(new.assignment == old.assignment || new.assignment.order > old.assignment.order);
        let drops_kubelet = old.digest(KUBELET).is_some() && new.digest(KUBELET).is_none();
        let is_reset = self.observed.ledger.turnover.leaving.get(name).is_some_and(|it| it.at_once);
        let has_pods = self
            .observed
            .reports
            .get(name)
            .and_then(|it| it.steps.get(KUBELET))
            .is_some_and(|it| !it.running.is_empty());
        if drops_kubelet && has_pods && !is_reset && self.kube.contains_key(&**name) {
            assert!(self.hosts[name].drained, "kubelet is taken from under {name}'s pods");
        }
        for (step, slot) in &new.assignment.steps {
            let was = old.assignment.steps.get(step);
            // A restore needs no grants. Its own tests say what holds in their place.
            if was.into_iter().chain([slot]).any(|it| self.observed.step(&it.digest).unwrap().is_stopped()) {
                continue;
            }
            if let Some(permit) = slot.permit.as_ref().filter(|_| was.is_none_or(|it| it.permit != slot.permit)) {
                assert!(self.permitted.insert((name.clone(), permit.id.clone())), "{name} gets a second permit");
                self.check_permit(name, permit);
            }
            if step == APISERVER && was.is_none() {
                let used = etcd_servers(self.observed.step(&slot.digest).unwrap());
                assert!(
                    used.iter().all(|it| self.etcd.seats.get(it).is_none_or(|it| it.votes)),
                    "{name} uses a learner"
                );
            }
            // Loading an image disrupts nothing, so it needs no grant.
            if was.is_none_or(|it| it.attempt == slot.attempt) || step == IMAGES && !slot.restart {
                continue;
            }
            if new.renewal.as_ref().is_some_and(|it| it.steps.contains(step))
                && was.is_some_and(|it| it.digest == slot.digest)
            {
                continue;
            }
            let has_run = self.observed.reports.get(name).is_none_or(|it| !it.steps[step].running.is_empty());
            assert!(!has_run || old.turn.is_some() || new.turn.is_some(), "{step} changes on {name} without a grant");
            let floor = floors.get(&self.observed.step(&slot.digest).unwrap().tier()).map(|it| it.minor);
            let minor = self.minor(&slot.digest);
            assert!(minor >= floor, "{step} goes below its floor on {name}");
            if slot.one_way || step == APISERVER {
                assert!(floor.is_some() && (minor == floor || step == ETCD), "{step} passes its floor on {name}");
            }
            assert!(!slot.one_way || !self.snapshots.is_empty(), "{step} is one-way on {name} without a snapshot");
        }
    }

    pub(super) fn check_grant(&self, name: &NodeName, turn: &Turn) {
        assert!(self.observed.rollout.is_running(), "{name} gets a grant in a stopped rollout");
        match turn.tier {
            _ if turn.cost == Cost::Nothing => {}
            Tier::Etcd => self.check_members(name, turn.tier, ETCD),
            Tier::ApiServer => self.check_members(name, turn.tier, APISERVER),
            Tier::Controllers => assert_eq!(self.hosts.keys().filter(|it| self.is_granted(it, turn.tier)).count(), 1),
            _ => self.check_budgets(name),
        }
    }

    pub(super) fn is_known_lost(&self, host: &Host, step: &str) -> bool {
        !host.runs(step) || host.down.is_some_and(|at| self.now.monotonic - at > UNNOTICED)
    }

    fn check_members(&self, name: &NodeName, tier: Tier, step: &str) {
        let lost = |host: &Host| self.is_known_lost(host, step);
        let harmless = lost(&self.hosts[name]) || !self.has_quorum();
        if step == ETCD && !harmless && self.plans().active.spec().members(ETCD).count() > 1 {
            let seats = &self.etcd.seats;
            let is_whole = seats.values().all(|it| it.votes && self.observed.ledger.is_voter(&it.node));
            assert!(is_whole && seats.len() > 2, "{name} may restart a member that etcd cannot spare");
        }
        for (other, host) in self.hosts.iter().filter(|(it, host)| *it != name && host.records.contains_key(step)) {
            assert!(!self.is_granted(other, tier), "{name} and {other} may both restart {step}");
            assert!(harmless || !lost(host), "{name} may restart {step} while {other}'s is down");
        }
    }

    fn check_budgets(&self, name: &NodeName) {
        let (spec, ledger) = (self.plans().active.spec(), &self.observed.ledger);
        let is_down = |name: &NodeName| !self.observed.kube_node(name).is_some_and(|it| it.ready);
        let has_pods = |name: &NodeName| {
            let is_up = |it: &Report| it.steps.get(KUBELET).is_some_and(|it| !it.running.is_empty());
            let is_given = self.observed.assigned.get(name).is_some_and(|it| it.digest(KUBELET).is_some());
            is_given && self.observed.reports.get(name).is_none_or(is_up)
        };
        if !has_pods(name) || self.observed.kube.is_some() && is_down(name) {
            return;
        }
        let check = |pool: &str, limit: Option<Limit>, has: &dyn Fn(&NodeName) -> bool| {
            let counts = |it: &&NodeName| has_pods(it) && !self.observed.rollout.skipped.contains(*it);
            let members: Vec<_> = self.hosts.keys().filter(counts).filter(|it| has(it)).collect();
            let out: Vec<_> = members.iter().filter(|it| is_down(it) || self.is_granted(it, Tier::Node)).collect();
            assert!(limit.is_none_or(|it| out.len() <= it.of(members.len())), "{name} overspends {pool}: {out:?}");
        };
        check("the cluster", Some(spec.rollout.max_unavailable), &|_| true);
        let groups = |name: &NodeName| ledger.entry(spec, name).map(|it| it.groups.clone()).unwrap_or_default();
        for group in &groups(name) {
            check(group, spec.groups.get(group).and_then(|it| it.max_unavailable), &|it| groups(it).contains(group));
        }
        let zone = |name: &NodeName| self.observed.kube_node(name)?.labels.get(&spec.rollout.zone_label);
        check("its zone", zone(name).and(spec.rollout.max_unavailable_per_zone), &|it| zone(it) == zone(name));
    }

    pub(super) fn check_hosts(&self) {
        let mut processes = Vec::new();
        for (name, host) in &self.hosts {
            for (step, record) in host.records.iter().filter(|(step, _)| step.starts_with("kube")) {
                let (old, new) =
                    (self.minor(&record.running), record.intent.as_ref().and_then(|it| self.minor(&it.digest)));
                if step == KUBELET && old.zip(new).is_some_and(|(old, new)| old != new) {
                    assert!(host.drained, "kubelet changes its minor under {name}'s pods");
                }
                processes.extend(new.or(old).map(|minor| (name, &**step, minor)));
            }
        }
        for &(_, _, api) in processes.iter().filter(|it| it.1 == APISERVER) {
            for &(name, step, minor) in &processes {
                let allowed = match step {
                    APISERVER => api - 1..=api + 1,
                    KUBELET | "kube-proxy" => api - 3..=api,
                    "kubectl" => continue,
                    _ => api - 1..=api,
                };
                assert!(allowed.contains(&minor), "{step} 1.{minor} on {name} runs beside an API server at 1.{api}");
            }
        }
    }

    pub(super) fn check_waits(&self) {
        let rollout = &self.observed.rollout;
        assert!(self.waiting.values().flatten().all(|it| !it.reason.is_empty()), "{:?}", self.waiting);
        for (name, steps) in self.plans().active.nodes().filter(|(name, _)| !rollout.skipped.contains(*name)) {
            let assigned = self.observed.assigned.get(name).filter(|it| it.turn.is_none());
            // Nobody waits for the images of a node that is away.
            let is_away = self.observed.reports.get(name).is_none_or(|it| !it.hold.is_empty());
            let mut due = steps.values().filter(|step| !(is_away && step.name == IMAGES));
            let done = assigned.is_some_and(|it| due.all(|step| it.digest(&step.name) == Some(step.digest())));
            assert!(
                done || self.waiting.contains_key(&Target::Node(name.clone())),
                "{name} waits without a reason: {rollout:?}"
            );
        }
        // A watch that is being restored is the one quiet cause.
        if rollout.is_running() && rollout.last_good != Some(rollout.plan) && self.observed.kube.is_some() {
            let has_cause = self.waiting.values().flatten().any(|it| it.urgency > Urgency::Queued);
            assert!(has_cause, "everything queues behind nothing: {:?}", self.waiting);
        }
    }
}
