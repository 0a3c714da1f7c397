//! Each containerd's settings, in version 2 of its configuration, which is the one that Towline writes.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    carry::{self, ANY},
    control_plane::Lead,
    host::CONTAINERD,
    nodes::{Fleet, Node},
    registries,
    remarks::Remarks,
    running::Running,
    text, version_in,
};
use crate::{
    Version, catalogue,
    render::KUBELET,
    spec::{CONTROL_PLANE, Registry},
};

pub const CRI: &str = "io.containerd.grpc.v1.cri";
const SOCKET: &str = "/run/containerd/containerd.sock";

/// What the spec says once for all nodes.
#[derive(Default)]
pub struct Runtime {
    pub version: Option<Version>,
    /// Unless it is the one that Towline would choose.
    pub pause: Option<String>,
    pub registries: BTreeMap<String, Registry>,
}

pub fn read(lead: &Lead, fleet: &mut Fleet, remarks: &mut Remarks) -> Runtime {
    let named = |object: &Value| text(&object["status"]["nodeInfo"]["containerRuntimeVersion"]).to_owned();
    let servers = fleet.kubelets().filter(|(node, _)| node.groups.contains(&CONTROL_PLANE));
    let versions = servers.map(|(_, object)| named(object)).filter(|it| it.starts_with(CONTAINERD));
    let mut runtime = Runtime { version: versions.filter_map(|it| version_in(&it)).max(), ..Runtime::default() };
    if let Some(config) = lead.host.running(CONTAINERD).and_then(|it| config(&it).ok()) {
        let usual = catalogue::companions_of(lead.version).map(|it| it.pause);
        runtime.pause =
            config["plugins"][CRI]["sandbox_image"].as_str().filter(|&it| Some(it) != usual).map(Into::into);
        runtime.registries = registries::of(lead, &config, remarks);
    }
    for (node, object) in fleet.kubelets() {
        let named = named(object);
        let Some(version) = version_in(&named).filter(|_| named.starts_with(CONTAINERD)) else {
            let other = [("cri-o", "CRI-O"), ("docker", "Docker")].into_iter().find(|it| named.starts_with(it.0));
            let problem = format!("the container runtime is {}", other.map_or(&*named, |it| it.1));
            remarks.refuse_on(node.name, problem, "move the node to containerd first, or remove it");
            continue;
        };
        if version.line() < (1, 6) {
            remarks.refuse_on(
                node.name,
                format!("containerd {version} is not supported"),
                "upgrade it to 1.6 or later",
            );
        } else if let Some(theirs) = runtime.version.filter(|it| it.line() != version.line()) {
            let problem = format!("containerd is at {version}, and the control plane's at {theirs}");
            remarks.refuse_on(node.name, problem, "bring every node to one minor release of it first");
        }
        let Some(running) = node.needs(CONTAINERD, remarks) else { continue };
        match config(&running) {
            Ok(config) => take(node, &running, config, version, &runtime, remarks),
            Err(problem) => remarks.refuse_on(node.name, problem, "rewrite it with `containerd config migrate`"),
        }
    }
    runtime
}

fn take(node: &mut Node, running: &Running, config: Value, version: Version, runtime: &Runtime, remarks: &mut Remarks) {
    let kubelet = node.host.running(KUBELET);
    let socket = kubelet.and_then(|it| it.setting("container-runtime-endpoint", "containerRuntimeEndpoint"));
    if let Some(socket) = socket.filter(|it| !it.ends_with(SOCKET)) {
        remarks.refuse_on(
            node.name,
            format!("kubelet reaches containerd at {socket}"),
            format!("move that to {SOCKET}"),
        );
    }
    let mut component = carry::component(node.name, running, remarks);
    for path in base_specs(&config) {
        component.files.extend(carry::file(node.name, node.host, path, true, remarks).map(|it| (path.into(), it)));
    }
    registries::on_node(node, &config, &runtime.registries, &mut component, remarks);
    let cri = &config["plugins"][CRI];
    let mut over = json!({});
    // containerd's default, and not Towline's.
    if cri["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] != true {
        over["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] = false.into();
    }
    // containerd refuses to have both of either pair.
    if cri["registry"]["mirrors"].as_object().is_some_and(|it| !it.is_empty()) {
        over["registry"]["config_path"] = Value::Null;
        remarks
            .note_on(node.name, "containerd keeps its old-style mirrors, so those under `registries` do not reach it");
    }
    if cri["cni"]["bin_dirs"].is_array() {
        over["cni"]["bin_dir"] = Value::Null;
    }
    if config["imports"].as_array().is_some_and(|it| !it.is_empty()) {
        remarks
            .note_on(node.name, "the files that containerd imports stay on the hosts, and new nodes will not get them");
    }
    component.config = carry::settings(config, &usual());
    if over != json!({}) {
        merge(&mut component.config, json!({"plugins": {CRI: over}}));
    }
    node.runs(running, CONTAINERD, version, component, remarks);
}

fn usual() -> Value {
    // Without a path, shims run the runc that Towline keeps up to date.
    let options = json!({"SystemdCgroup": true, "BinaryName": "/usr/local/bin/runc"});
    let runtimes = json!({"runc": {"runtime_type": "io.containerd.runc.v2", "options": options}});
    json!({
        "version": ANY, "root": "/var/lib/containerd", "state": "/run/containerd", "oom_score": 0,
        "grpc": {"address": SOCKET, "max_recv_message_size": 16 << 20, "max_send_message_size": 16 << 20},
        "plugins": {CRI: {
            "sandbox_image": ANY,
            "max_container_log_line_size": 16384,
            "cni": {"bin_dir": "/opt/cni/bin", "conf_dir": "/etc/cni/net.d"},
            "registry": {"config_path": registries::DIRECTORY, "configs": ANY, "auths": ANY, "headers": ANY},
            "containerd": {"default_runtime_name": "runc", "snapshotter": "overlayfs", "runtimes": runtimes},
        }},
    })
}

/// An empty one where there is no file. No error quotes the file, which may hold a password.
pub fn config(containerd: &Running) -> Result<Value, String> {
    let path = containerd.config_path().unwrap_or_default();
    let text = containerd.host.text(&path).unwrap_or_default();
    let mut config: Value = toml::from_str(text).map_err(|_| format!("{path} is not valid TOML"))?;
    let version = config["version"].as_u64().unwrap_or(1);
    match config.get_mut("plugins").and_then(Value::as_object_mut) {
        Some(plugins) if version > 2 => to_version_2(plugins),
        Some(plugins) if version < 2 && !plugins.is_empty() => {
            return Err(format!("{path} is in version 1 of its format"));
        }
        _ => {}
    }
    Ok(config)
}

/// Undoes containerd's own migration, which splits one plugin's settings among three.
fn to_version_2(plugins: &mut Map<String, Value>) {
    let mut table = |name| plugins.remove(name).and_then(|it| it.as_object().cloned()).unwrap_or_default();
    let (mut cri, images) = (table("io.containerd.cri.v1.runtime"), table("io.containerd.cri.v1.images"));
    let runtimes = cri.get_mut("containerd").and_then(|it| it.get_mut("runtimes")?.as_object_mut());
    for runtime in runtimes.into_iter().flat_map(|it| it.values_mut()).filter_map(Value::as_object_mut) {
        runtime.remove("sandboxer").into_iter().for_each(|it| _ = runtime.insert("sandbox_mode".into(), it));
    }
    if let Some(cni) = cri.get_mut("cni").and_then(Value::as_object_mut)
        && let Some([only]) = cni.get("bin_dirs").and_then(Value::as_array).cloned().as_deref()
    {
        cni.remove("bin_dirs");
        cni.insert("bin_dir".into(), only.clone());
    }
    for (key, value) in images {
        let moved = match &*key {
            "snapshotter" | "disable_snapshot_annotations" | "discard_unpacked_layers" => {
                json!({"containerd": {key: value}})
            }
            "pinned_images" => json!({"sandbox_image": value["sandbox"]}),
            _ => json!({key: value}),
        };
        merge(&mut cri, moved);
    }
    merge(plugins, json!({CRI: cri}));
}

fn merge(base: &mut Map<String, Value>, over: Value) {
    over.as_object().into_iter().for_each(|over| crate::spec::merge(base, over));
}

/// The files that runtimes take their containers' defaults from.
pub fn base_specs(config: &Value) -> impl Iterator<Item = &str> {
    let runtimes = config["plugins"][CRI]["containerd"]["runtimes"].as_object().into_iter().flat_map(Map::values);
    runtimes.map(|it| text(&it["base_runtime_spec"])).filter(|it| !it.is_empty())
}
