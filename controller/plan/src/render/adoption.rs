//! An adopted host. Each component there is either a step that only watches the original, under the name and tier of
//! Towline's, or Towline's own with what keeps the original out. Going from one to the other is an ordinary change.

use towline_proto::{Displacement, Release, Step, probe, resource::Kind};

use super::{
    AGENT, API_PORT, APISERVER, CONTROLLER_MANAGER, ETCD, IMAGES, KUBELET, Node,
    builder::{Builder, tcp},
    containerd, etcd, kubelet, network, scheduler, systemd,
};
use crate::{
    Ledger,
    ledger::{Custody, Form, Original},
    spec::{Arg, Components},
};

/// On the Nodes that the original kube-proxy DaemonSet keeps away from.
pub const PROXY_LABEL: &str = "towline.io/kube-proxy";

/// On cgroup v1, systemd has moved each slice's first container out of its devices cgroup (see `kubelet`), and a
/// containerd that starts would take it for dead. This moves it back.
const REUNITE: &str = r#"cd /sys/fs/cgroup/pids && find . -path '*kubepods*' -name 'cri-containerd-*.scope' |
while read -r scope; do
  grep -qs . "../devices/$scope/cgroup.procs" && continue
  mkdir -p "../devices/$scope"
  for pid in $(cat "$scope/cgroup.procs"); do echo "$pid" >"../devices/$scope/cgroup.procs"; done
done"#;

impl Node<'_> {
    /// Where a file goes whose usual path an original reads. The original must stay able to start.
    pub(super) fn own_path(&self, usual: &str) -> String {
        let is_operators = || self.components.named().iter().any(|(_, it)| it.files.contains_key(usual));
        match usual.rsplit_once('/').filter(|_| self.enrolled.originals.is_some() && !is_operators()) {
            Some((directory, name)) => format!("{directory}/towline-{name}"),
            None => usual.into(),
        }
    }
}

/// An original kubelet signed its own serving certificate, and may have to ask for a client's with a bootstrap token.
pub fn admit_originals(components: &mut Components, ledger: &Ledger) {
    if ledger.is_mixed() {
        let args = &mut components.apiserver.args;
        args.entry("kubelet-certificate-authority".into()).or_insert(None);
        args.entry("enable-bootstrap-token-auth".into()).or_insert(Some(Arg::One("true".into())));
    }
}

pub fn adapt(node: &Node, steps: Vec<Step>) -> Vec<Step> {
    let Some(originals) = &node.enrolled.originals else { return steps };
    let adapted = steps.into_iter().filter_map(|step| match originals.components.get(&step.name) {
        Some(original) if originals.keeps(&step.name) => Some(watching(node, step, original)),
        Some(original) => Some(displacing(node, step, original)),
        None if originals.custody == Custody::Watched => (step.name == AGENT).then_some(step),
        // They are loaded with the `ctr` of Towline's containerd.
        None if step.name == IMAGES && originals.keeps(containerd::NAME) => None,
        None => Some(step),
    });
    adapted.collect()
}

/// A file of the same name under /etc outranks a drop-in anywhere else. Those for every service are left alone.
fn masks(step: &Step, drop_ins: &[String]) -> Vec<String> {
    let directory = format!("/{}.service.d/", step.name);
    let names = drop_ins.iter().filter_map(|path| Some(path.split_once(&directory)?.1));
    names.map(|name| format!("/etc/systemd/system{directory}{name}")).collect()
}

fn probed_endpoint(step: &Step) -> String {
    match step.probe.as_ref().and_then(|it| it.kind.as_ref()) {
        Some(probe::Kind::Http(http)) => http.endpoint.clone(),
        _ => String::new(),
    }
}

/// Of Towline's step it keeps the probe, and the certificate that this needs.
fn watching(node: &Node, mut own: Step, Original { version, form }: &Original) -> Step {
    let mut original = towline_proto::Original {
        unit: format!("{}.service", own.name),
        mark: systemd::MARK.into(),
        ..Default::default()
    };
    match form {
        Form::StaticPod(manifest) => original.manifest.clone_from(manifest),
        Form::Unit { file, drop_ins } => (original.unit_file, original.masks) = (file.clone(), masks(&own, drop_ins)),
        Form::DaemonSet => {}
    }
    // These two sign their own serving certificates.
    if [CONTROLLER_MANAGER, scheduler::NAME].contains(&&*own.name) {
        own.probe = Some(tcp(probed_endpoint(&own)));
    }
    let mut needed = Vec::new();
    if let Some(probe::Kind::Http(http)) = own.probe.as_mut().and_then(|it| it.kind.as_mut()) {
        needed.extend(http.tls.iter().flat_map(|tls| [tls.ca.clone(), tls.certificate.clone()]));
        // kubeadm's certificate is not valid for loopback.
        if own.name == APISERVER {
            http.endpoint = format!("{}:{API_PORT}", node.address);
        }
    }
    own.resources.retain(|it| it.kind.as_ref().is_some_and(|kind| needed.iter().any(|it| it == kind.identity().1)));
    own.resources.push(Kind::Original(original).into());
    if own.name == KUBELET {
        let (ours, theirs) = (node.inputs.lock.nodes.minor, version.minor);
        own.drain_key = own.drain_key.replacen(&format!("1.{ours}"), &format!("1.{theirs}"), 1);
    }
    let release = own.release.take().map(|it| Release { version: version.to_string(), minor: version.minor, ..it });
    own.needs.retain(|need| need == containerd::NAME);
    let Step { name, resources, probe, needs, tier, timeout, tunnel_ports, drain_key, conclusive, .. } = own;
    Step {
        name,
        resources,
        probe,
        needs,
        tier,
        timeout,
        tunnel_ports,
        drain_key,
        conclusive,
        release,
        ..Step::default()
    }
}

fn displacing(node: &Node, mut own: Step, Original { form, .. }: &Original) -> Step {
    // They were there before, and must outlast the step.
    let found = [kubelet::STATIC_PODS, network::CONFIG_DIR];
    own.resources.retain(|it| !matches!(&it.kind, Some(Kind::Directory(it)) if found.contains(&&*it.path)));
    let mut step = Builder::new(node, &own.name, own.tier());
    let endpoint = match &*own.name {
        // It closes this one after its data.
        ETCD => format!("{}:{}", node.address, etcd::PEER_PORT),
        _ => probed_endpoint(&own),
    };
    let mut more = String::new();
    match form {
        Form::StaticPod(manifest) => {
            more = format!("\n[Unit]\nConditionPathExists=!{manifest}\n");
            let (title, manifest) = (format!("the static pod {}", own.name), manifest.clone());
            step.add(Kind::Displacement(Displacement { title, manifest, endpoint }));
        }
        Form::DaemonSet => {
            let title = format!("the DaemonSet {}", own.name);
            step.add(Kind::Displacement(Displacement { title, manifest: String::new(), endpoint }));
        }
        Form::Unit { drop_ins, .. } => {
            for mask in masks(&own, drop_ins) {
                step.text(&mask, format!("{}\n# It masks the original's drop-in.\n", systemd::MARK));
            }
        }
    }
    if own.name == containerd::NAME && node.enrolled.host.cgroup_version == 1 {
        more += &format!("\n[Service]\nExecStartPre=-{}\n", systemd::command(["/bin/sh", "-c", REUNITE]));
    }
    for resource in &mut own.resources {
        if let Some(Kind::Unit(unit)) = &mut resource.kind {
            unit.text += &more;
        }
    }
    // After the unit, so that the host never has neither.
    own.resources.append(&mut step.step.resources);
    own
}
