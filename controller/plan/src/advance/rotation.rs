//! What must hold before a pass of a rotation counts as complete, and so before the next one amends the ledger.

use towline_proto::NodeName;

use super::{Action, Blocker, Engine, Errand, Urgency, node::Node};
use crate::{
    Header, Target,
    ledger::{Amendment, KeyName, KeyPhase, Keys},
    render,
    view::abridge,
};

/// The controller's own work in a rotation, on the keys that the ledger has.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    /// Every namespace offers its pods the new CA.
    Publish,
    /// No pod runs that started before then.
    AwaitPods { since: i64 },
    /// No pod still has a token from before then.
    AwaitTokens { since: i64 },
    /// No Secret holds a token of an old key.
    TokenSecrets { reissue: bool },
    /// etcd holds every Secret under the new key.
    Rewrite,
    /// Extension API servers are told of no retired CA.
    Retract,
}

const OR_FORCE: &str = "or run `towline certs rotate --force`";

impl Duty {
    /// What it does, and what a person can do where it is stuck.
    fn words(&self) -> (&'static str, String) {
        match self {
            Self::Publish => ("offering pods the new CA", String::new()),
            Self::AwaitPods { .. } => {
                ("looking for pods that know only the old CA", format!("restart them, {OR_FORCE}"))
            }
            Self::AwaitTokens { .. } => ("looking for pods with old tokens", format!("wait, restart them, {OR_FORCE}")),
            Self::TokenSecrets { .. } => (
                "looking for Secrets with old tokens",
                format!(
                    "delete each, or renew it with `kubectl patch secret NAME -p '{{\"data\":{{\"token\":null}}}}'` \
                     and hand the new token to its users; {OR_FORCE}"
                ),
            ),
            Self::Rewrite => ("rewriting Secrets", "remove the cause; the old key stays until then".into()),
            Self::Retract => ("taking the old CAs from extension API servers", "remove the cause".into()),
        }
    }
}

impl Header {
    /// Of a pass of a rotation: its keys, and whether it is forced.
    pub fn rotation(&self) -> Option<(&Keys, bool)> {
        self.amendments.iter().find_map(|amendment| match amendment {
            Amendment::Rotation { keys, force } => Some((&**keys, *force)),
            _ => None,
        })
    }
}

impl Engine<'_> {
    /// Whether this is a pass of a rotation that is still under way, and then whether it is forced.
    fn rotation(&self) -> Option<bool> {
        let (_, force) = self.plan.header.rotation()?;
        (self.rollout.last_good != Some(self.rollout.plan)).then_some(force)
    }

    /// Asked once the nodes are done. Records when they all had the keys, after which pods may be restarted.
    pub(super) fn keys_have_spread(&mut self, nodes: &[Node]) -> bool {
        if self.rotation().is_none() {
            return true;
        }
        let staying =
            nodes.iter().filter(|node| node.assigned.is_started() && !self.observed.ledger.is_leaving(node.name));
        let behind: Vec<_> = staying.filter(|node| lacks_keys(node)).collect();
        // Any other says for itself what it waits for.
        let skipped: Vec<NodeName> = behind.iter().filter(|it| self.skips(it)).map(|it| it.name.clone()).collect();
        if !skipped.is_empty() {
            let reason = format!("a rotation leaves no node behind, and {} was skipped", abridge(&skipped));
            let next = "bring it back or remove it from the spec, then run `towline certs rotate`";
            self.wait(Target::Cluster, Urgency::Fatal.because(reason).next(next));
        }
        if !behind.is_empty() || !self.rollout.is_running() {
            return false;
        }
        let mut keys = self.observed.ledger.keys.clone();
        let is_offering = keys.kubernetes.phase() == Some(KeyPhase::Trust) && keys.kubernetes.since().is_none();
        if is_offering && !self.fulfils(Duty::Publish) {
            return false;
        }
        for name in KeyName::ALL {
            keys.get_mut(name).rotating.iter_mut().for_each(|it| _ = it.since.get_or_insert(self.now.unix_seconds));
        }
        self.has_recorded(keys)
    }

    /// Asked once all else in the pass is done: whether the next pass would break nothing. The last ends the rotation.
    pub(super) fn keys_may_move_on(&mut self) -> bool {
        let Some(force) = self.rotation().filter(|_| self.rollout.is_running()) else { return true };
        let mut keys = self.observed.ledger.keys.clone();
        let next = self.plans.queued.first().and_then(|plan| plan.header.rotation()).map(|(keys, _)| keys);
        let mut duties = Vec::new();
        for name in keys.rotating() {
            let set = keys.get_mut(name);
            let leaves =
                |&phase: &KeyPhase| next.map_or(phase == KeyPhase::Drop, |it| it.get(name).phase() > Some(phase));
            let Some(phase) = set.phase().filter(leaves) else { continue };
            duties.extend(self::duties(name, phase, set.since().unwrap_or_default(), force));
            set.rotating.take_if(|_| phase == KeyPhase::Drop);
        }
        // All at once, so that a person learns of everything that is in the way.
        let open = duties.into_iter().filter(|duty| !self.fulfils(duty.clone())).count();
        open == 0 && self.has_recorded(keys)
    }

    fn fulfils(&mut self, duty: Duty) -> bool {
        let (doing, next) = duty.words();
        let blocker = match self.require(Errand::Rotation(duty), doing) {
            Ok(()) => return true,
            Err(blocker) if blocker.urgency != Urgency::Fatal => blocker,
            // It passes by itself once the way is clear.
            Err(blocker) => Blocker { urgency: Urgency::Stalled, ..blocker }.next(next),
        };
        self.wait(Target::Cluster, blocker.of("rotation"));
        false
    }

    fn has_recorded(&mut self, keys: Keys) -> bool {
        let is_recorded = keys == self.observed.ledger.keys;
        self.decision.actions.extend((!is_recorded).then(|| Action::Amend(Amendment::Keys(keys.into()))));
        is_recorded
    }
}

fn lacks_keys(node: &Node) -> bool {
    let mut changes = node.changes.iter();
    !node.assigned.confirmed || changes.any(|it| it.to.is_some_and(|to| render::keys::differ(it.from, to)))
}

/// Before a key leaves this phase.
fn duties(name: KeyName, phase: KeyPhase, since: i64, force: bool) -> Vec<Duty> {
    let tokens = Duty::TokenSecrets { reissue: force };
    match (name, phase) {
        (KeyName::KubernetesCa, KeyPhase::Trust) if !force => vec![Duty::AwaitPods { since }],
        (KeyName::ServiceAccount, KeyPhase::Switch) if !force => vec![Duty::AwaitTokens { since }, tokens],
        (KeyName::ServiceAccount, KeyPhase::Switch) => vec![tokens],
        (KeyName::Encryption, KeyPhase::Switch) => vec![Duty::Rewrite],
        (KeyName::KubernetesCa | KeyName::FrontProxyCa, KeyPhase::Drop) => vec![Duty::Retract],
        _ => Vec::new(),
    }
}
