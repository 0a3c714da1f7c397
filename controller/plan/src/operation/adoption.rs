//! The passes of an adoption: watch the originals, convert them, then have the API servers verify kubelets.
//! Handing a node back is one pass, in which it goes back to watching.

use std::collections::{BTreeMap, BTreeSet};

use towline_proto::NodeName;

use super::{Situation, Stage};
use crate::{
    Header, Ledger, Lock, Plan, Version,
    advance::Observed,
    ledger::{Adopting, Adoption, Amendment, Custody, Form, Originals},
    render::{APISERVER, ETCD},
    spec::{Fault, KeyPath},
    view::abridge,
};

const WATCH: &str = "watch the cluster as it is";
const VERIFY: &str = "API servers verify kubelets";

/// `first` has the derived spec, and the amendments that bring the cluster's keys and etcd's members into `ledger`.
pub fn adopt(first: Stage, found: BTreeMap<NodeName, Originals>, ledger: &Ledger) -> Result<Vec<Stage>, Fault> {
    let lock = &first.inputs.lock;
    for (name, originals) in &found {
        check_paths(name, originals)?;
        check_minor(name, originals, ETCD, lock.etcd, KeyPath::new(["downloads", "versions", "etcd"]))?;
        check_minor(name, originals, APISERVER, lock.control_plane, KeyPath::new(["kubernetes", "version"]))?;
    }
    let adoption = Adoption {
        kubernetes_minor: lock.control_plane.minor,
        etcd_minor: lock.etcd.minor,
        signers: ledger.amended(&first.amendments).keys.signers(),
        mixed: true,
    };
    let stage = |title: &str| Stage::new(title, first.inputs.clone());
    let (converting, verifying) = (
        converting(stage, found.keys().map(|name| (name.clone(), Custody::Taken)).collect()),
        verifying(stage, &adoption),
    );
    let first = amending(amending(first, Adopting::Cluster(adoption)), Adopting::Found(found));
    Ok(vec![Stage { title: WATCH.into(), ..first }, converting, verifying])
}

/// Carries an adoption on, for these nodes or else for all.
pub fn convert(nodes: &[NodeName], at: &Situation) -> Result<Vec<Stage>, Fault> {
    let (adoption, ledger, stage) = (adoption(nodes, at)?, &at.observed.ledger, |title: &str| at.stage(title));
    if !adoption.mixed {
        return Ok(vec![stage(VERIFY)]);
    }
    let begun = ledger.nodes.keys().filter(|name| at.observed.has_originals(name));
    let (chosen, left): (Vec<_>, Vec<_>) = begun.partition(|name| nodes.is_empty() || nodes.contains(name));
    let mut custody = as_far_as_they_got(at.observed);
    custody.extend(chosen.into_iter().map(|name| (name.clone(), Custody::Taken)));
    let watching = at.observed.rollout.last_good.is_none().then(|| stage(WATCH));
    let verifying = left.is_empty().then(|| verifying(stage, adoption));
    Ok(watching.into_iter().chain([converting(stage, custody)]).chain(verifying).collect())
}

/// The other nodes stay as far as they have got, so that nothing more is converted until the operator asks.
pub fn hand_back(nodes: &[NodeName], at: &Situation) -> Result<Vec<Stage>, Fault> {
    let (adoption, observed) = (adoption(nodes, at)?, at.observed);
    if let Some(reason) = outgrown(adoption, &at.current.active.inputs.lock, &observed.ledger) {
        let problem = format!("the originals on {} can no longer work: {reason}", abridge(nodes));
        return Err(Fault::new(KeyPath::default(), problem, "keep the node as Towline runs it, or remove it"));
    }
    let mut custody = as_far_as_they_got(observed);
    custody.extend(nodes.iter().map(|name| (name.clone(), Custody::Watched)));
    let stage = amending(at.stage(format!("hand {} back", abridge(nodes))), Adopting::Custody(custody));
    Ok(vec![amending(stage, Adopting::Cluster(Adoption { mixed: true, ..adoption.clone() }))])
}

/// Stops each conversion that is under way. The ledger has a node as taken from the start of its pass.
fn as_far_as_they_got(observed: &Observed) -> BTreeMap<NodeName, Custody> {
    let is_begun = |name: &&NodeName| observed.ledger.originals(name).is_some_and(|it| it.custody != Custody::Watched);
    let left = observed.assigned.keys().filter(is_begun).map(|name| (name.clone(), observed.watched(name)));
    left.filter(|(_, left)| !left.is_empty()).map(|(name, left)| (name, Custody::Partial(left))).collect()
}

impl Header {
    pub fn hands_back(&self) -> bool {
        self.amendments.iter().any(|amendment| match amendment {
            Amendment::Adopting(Adopting::Custody(all)) => all.values().any(|it| *it == Custody::Watched),
            _ => false,
        })
    }
}

impl Observed {
    /// The components whose originals a node has been told to keep.
    pub(super) fn watched(&self, name: &NodeName) -> BTreeSet<String> {
        let slots = self.assigned.get(name).into_iter().flat_map(|it| it.assignment.steps.values());
        let steps = slots.filter_map(|slot| self.step(&slot.digest));
        steps.filter(|it| it.original().is_some()).map(|it| it.name.clone()).collect()
    }

    pub(super) fn has_originals(&self, name: &NodeName) -> bool {
        self.ledger.originals(name).is_some_and(|it| it.custody != Custody::Taken || !self.watched(name).is_empty())
    }
}

/// Nothing may leave behind an original that is still in use. `ledger` is as the operation leaves it.
pub fn refusal(plan: &Plan, ledger: &Ledger) -> Option<Fault> {
    let reason = outgrown(ledger.adoption.as_ref().filter(|it| it.mixed)?, &plan.inputs.lock, ledger)?;
    let problem = format!("the adoption is not finished, and the originals could no longer work once {reason}");
    Some(Fault::new(KeyPath::default(), problem, "finish it first, with `towline adopt --resume`"))
}

fn outgrown(adoption: &Adoption, lock: &Lock, ledger: &Ledger) -> Option<String> {
    let Adoption { kubernetes_minor, etcd_minor, signers, .. } = *adoption;
    if lock.control_plane.minor != kubernetes_minor {
        Some(format!("Kubernetes has gone from 1.{kubernetes_minor} to {}", lock.control_plane))
    } else if lock.etcd.minor != etcd_minor {
        Some(format!("etcd has gone from 3.{etcd_minor} to {}", lock.etcd))
    } else {
        (ledger.keys.signers() != signers).then(|| "a CA or key of theirs has been rotated".into())
    }
}

fn amending(stage: Stage, adopting: Adopting) -> Stage {
    stage.amending(Amendment::Adopting(adopting))
}

fn converting(stage: impl Fn(&str) -> Stage, custody: BTreeMap<NodeName, Custody>) -> Stage {
    amending(stage("convert each component, after a snapshot"), Adopting::Custody(custody))
}

fn verifying(stage: impl Fn(&str) -> Stage, adoption: &Adoption) -> Stage {
    amending(stage(VERIFY), Adopting::Cluster(Adoption { mixed: false, ..adoption.clone() }))
}

/// The record, if these nodes are in it and no other operation would be cut short.
fn adoption<'a>(nodes: &[NodeName], at: &Situation<'a>) -> Result<&'a Adoption, Fault> {
    let (ledger, active) = (&at.observed.ledger, &at.current.active);
    let fault = |problem: String, fix| Fault::new(KeyPath::default(), problem, fix);
    let adoption = ledger.adoption.as_ref().ok_or_else(|| {
        fault("Towline installed this cluster, so it has no originals".into(), "change it with `towline apply`")
    })?;
    if let Some(name) = nodes.iter().find(|name| ledger.originals(name).is_none()) {
        return Err(fault(format!("{name} is not a node that was adopted"), "see `towline status` for the names"));
    }
    // An `apply` in the middle of an adoption carries its conversions on.
    let is_plain = active.header.amendments.is_empty() && at.current.queued.iter().all(is_adopting);
    if !(is_adopting(active) || adoption.mixed && is_plain) {
        at.at_rest()?;
    }
    Ok(adoption)
}

fn is_adopting(plan: &Plan) -> bool {
    plan.header.amendments.iter().any(|it| matches!(it, Amendment::Adopting(_)))
}

fn check_minor(node: &NodeName, found: &Originals, step: &str, wanted: Version, at: KeyPath) -> Result<(), Fault> {
    let Some(runs) = found.components.get(step).map(|it| it.version).filter(|it| it.line() != wanted.line()) else {
        return Ok(());
    };
    let fix = format!("adopt the cluster at {}.{}, and upgrade it afterwards", runs.major, runs.minor);
    Err(Fault::new(at, format!("{node} runs {step} {runs}, and {wanted} would leave it no way back"), fix))
}

/// They go into units and scripts as they are.
fn check_paths(node: &NodeName, originals: &Originals) -> Result<(), Fault> {
    let paths = originals.components.values().flat_map(|it| match &it.form {
        Form::StaticPod(manifest) => vec![manifest],
        Form::Unit { file, drop_ins } => drop_ins.iter().chain([file]).collect(),
        Form::DaemonSet => Vec::new(),
    });
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@:".contains(c);
    let mut paths = paths.chain(originals.etcd.iter().map(|it| &it.data_directory));
    let Some(path) = paths.find(|it| !it.starts_with('/') || !it.chars().all(is_plain)) else { return Ok(()) };
    let fix = "give it an absolute path of letters, digits and `._-+@:`";
    Err(Fault::new(KeyPath::new(["nodes", node]), format!("{node} has a component at {path:?}"), fix))
}
