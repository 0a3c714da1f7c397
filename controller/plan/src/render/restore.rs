//! What a restore of etcd does to a node's steps, and the commands that restore and defragment a member.

use towline_proto::{
    Artifact, DataDirectory, NodeName, Permit, Restore, Step, StoppedUnit, TarGz, Tier, artifact::Layout,
    resource::Kind,
};

use super::{ETCD, ETCD_PORT, KUBE_PROXY, KUBELET, Node, builder::BIN, etcd, systemd};
use crate::{Ledger, Plan, Version};

/// The tiers that are stopped for a restore.
pub const CONTROL_PLANE: std::ops::RangeInclusive<Tier> = Tier::Etcd..=Tier::Controllers;

/// From 3.6 on, only it can restore. It is unpacked when a restore needs it, so that no install pays for it.
const ETCDUTL: &str = "etcdutl";

pub(super) fn adapt(node: &Node, steps: &mut [Step]) {
    let data = &node.ledger.data;
    for step in steps {
        match (&*step.name, token(node.ledger)) {
            (ETCD, Some(token)) => tie_to(step, token),
            // They cache what the API told them, and a change to the unit restarts them.
            (KUBELET | KUBE_PROXY, Some(_)) => {
                add_to_unit(step, &format!("# etcd's data is of generation {}.", data.generation));
            }
            _ => {}
        }
        if let Some(restore) = data.restore.as_ref().filter(|_| CONTROL_PLANE.contains(&step.tier())) {
            if restore.filling && step.name == ETCD {
                etcdutl(step).into_iter().for_each(|tool| step.resources.insert(0, Kind::Artifact(tool).into()));
            }
            stop(step);
        }
    }
}

/// What names the data on a member's disk, once there has been a restore.
fn token(ledger: &Ledger) -> Option<&str> {
    ledger.etcd.as_ref().filter(|_| ledger.data.generation > 0).map(|etcd| &*etcd.token)
}

fn kinds(step: &mut Step) -> impl Iterator<Item = &mut Kind> {
    step.resources.iter_mut().filter_map(|resource| resource.kind.as_mut())
}

fn add_to_unit(step: &mut Step, line: &str) {
    for kind in kinds(step) {
        if let Kind::Unit(unit) = kind {
            unit.text = unit.text.replacen("\n[Service]\n", &format!("\n[Service]\n{line}\n"), 1);
        }
    }
}

/// A member whose disk is from before the restore would start the old cluster again.
fn tie_to(step: &mut Step, token: &str) {
    let mut path = String::new();
    for kind in kinds(step) {
        if let Kind::DataDirectory(data) = kind {
            (data.generation, path) = (token.into(), data.path.clone());
        }
    }
    let guard = format!(
        "grep -qsx {token} {path}/{} || {{ echo 'refusing to start: {path} does not hold the restored data' >&2; exit 1; }}",
        DataDirectory::GENERATION
    );
    add_to_unit(step, &format!("ExecStartPre={}", systemd::command(["/bin/sh", "-c", &guard])));
}

fn stop(step: &mut Step) {
    for kind in kinds(step) {
        if let Kind::Unit(unit) = kind {
            *kind = Kind::StoppedUnit(StoppedUnit { name: unit.name.clone(), text: unit.text.clone() });
        }
    }
    (step.probe, step.dependency) = (None, None);
}

fn version(step: &Step) -> Option<Version> {
    step.release.as_ref()?.version.parse().ok()
}

fn etcdutl(step: &Step) -> Option<Artifact> {
    let (version, etcd) = (version(step).filter(|it| it.minor >= 5)?, step.artifacts().next()?);
    let Some(Layout::TarGz(archive)) = &etcd.layout else { return None };
    let beside = std::path::Path::new(archive.members.first()?).with_file_name(ETCDUTL);
    Some(Artifact {
        title: format!("{ETCDUTL} {version}"),
        sha256: etcd.sha256.clone(),
        directory: etcd.directory.replacen("/etcd/", &format!("/{ETCDUTL}/"), 1),
        layout: Some(Layout::TarGz(TarGz { members: vec![beside.display().to_string()] })),
    })
}

/// How far a restore moves the revision on, so that no client's cache can pass for current. It doubles, since the same
/// snapshot may be restored twice, and must then pass the revisions of the first time.
fn revision_bump(version: Version, generation: u64) -> Option<u64> {
    let has_flags = version >= Version::new(3, 5, 10) || version.minor == 4 && version.patch >= 27;
    has_flags.then(|| 1_000_000_000 << generation.saturating_sub(1).min(30))
}

/// What lets one member replace its data by the snapshot's. `step` is that member's, stopped and with its tool.
pub fn permit(step: &Step, node: &NodeName, ledger: &Ledger) -> Option<Permit> {
    let (version, cluster) = (version(step)?, ledger.etcd.as_ref()?);
    let snapshot = &ledger.data.restore.as_ref().filter(|it| it.filling)?.snapshot;
    let data = step.kinds().find_map(|kind| if let Kind::DataDirectory(it) = kind { Some(&it.path) } else { None })?;
    let tool = if version.minor >= 5 { ETCDUTL } else { "etcdctl" };
    let name = |node: &NodeName| {
        let adopted = ledger.nodes.get(node).and_then(|it| it.originals.as_ref()?.etcd.as_ref());
        adopted.map_or_else(|| node.to_string(), |it| it.name.clone())
    };
    let url = |address| format!("https://{address}:{}", etcd::PEER_PORT);
    let members: Vec<_> =
        cluster.members.iter().map(|(node, address)| format!("{}={}", name(node), url(address))).collect();
    let mut command = vec![
        format!("{}/{tool}", step.artifacts().next()?.directory),
        "snapshot".into(),
        "restore".into(),
        format!("{data}/{}", DataDirectory::SNAPSHOT),
        format!("--data-dir={data}/{}", DataDirectory::RESTORED),
        format!("--name={}", name(node)),
        format!("--initial-advertise-peer-urls={}", url(cluster.members.get(node)?)),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-token={}", cluster.token),
    ];
    if let Some(bump) = revision_bump(version, ledger.data.generation) {
        command.extend([format!("--bump-revision={bump}"), "--mark-compacted".into()]);
    }
    let restore = Some(Restore { sha256: snapshot.sha256.into(), command });
    Some(Permit { id: format!("restore/{}", cluster.token), restore, ..Permit::default() })
}

/// Whether a plan's steps are for other data than the ledger's, as an earlier plan's may be.
pub fn is_outlived(plan: &Plan, ledger: &Ledger) -> bool {
    let is_stale = |kind: &Kind| match kind {
        Kind::DataDirectory(data) => data.generation != token(ledger).unwrap_or_default(),
        Kind::StoppedUnit(_) => ledger.data.restore.is_none(),
        _ => false,
    };
    plan.nodes().flat_map(|(_, steps)| steps.values()).any(|step| step.kinds().any(is_stale))
}

/// A script in which `ctl` is etcdctl, for the member on the same host.
fn with_etcdctl(script: &str) -> Vec<String> {
    let ctl = format!(
        "cd {}; ctl() {{ {BIN}/etcdctl --endpoints=https://127.0.0.1:{ETCD_PORT} --command-timeout=30m \
         --cacert=etcd-ca.crt --cert=member.crt --key=member.key \"$@\"; }}",
        etcd::PKI
    );
    vec!["/bin/sh".into(), "-ec".into(), format!("{ctl}; {script}")]
}

/// The API servers compact by a write, so they cannot while etcd is full. Another member may have compacted already.
pub fn defragment() -> Vec<String> {
    with_etcdctl(
        "case $(ctl alarm list) in *NOSPACE*) \
         ctl compact --physical \"$(ctl endpoint status -w fields | sed -n 's/^\"Revision\" : //p')\" || true;; esac; \
         ctl defrag",
    )
}

/// etcdctl can only disarm all alarms at once.
pub fn disarm() -> Vec<String> {
    with_etcdctl(
        "alarms=$(ctl alarm list); case $alarms in \
         *CORRUPT*) echo 'a CORRUPT alarm is raised, so none is disarmed' >&2; exit 1;; \
         *NOSPACE*) ctl alarm disarm;; esac",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_restore_passes_the_revisions_of_all_before_it_where_etcd_can() {
        let bump = |version: &str, generation| revision_bump(version.parse().unwrap(), generation);
        assert_eq!(["3.4.26", "3.5.9"].map(|version| bump(version, 1)), [None; 2]);
        assert_eq!(["3.4.27", "3.5.10", "3.6.0"].map(|version| bump(version, 1)), [Some(1_000_000_000); 3]);
        assert!(bump("3.6.0", 4) > (1..4).map(|generation| bump("3.6.0", generation)).sum());
    }
}
