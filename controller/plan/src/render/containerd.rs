//! containerd and runc.

use serde_json::{Map, Value, json};
use towline_proto::{Step, Tier};

use super::{
    Node, Unrendered,
    builder::{BIN, Builder, Service},
    host, network, registries,
};
use crate::catalogue::Product;

pub const NAME: &str = "containerd";
pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const CRI: &str = "io.containerd.grpc.v1.cri";

/// Shims run runc afresh for each container, through the link, so a new one needs no restart.
pub fn runc(node: &Node) -> Result<Step, Unrendered> {
    let mut step = Builder::new(node, "runc", Tier::Node);
    let directory = step.artifact(Product::Runc)?;
    step.tool(&directory, "runc");
    Ok(step.step)
}

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let (mut step, overrides) = (Builder::new(node, NAME, Tier::Node), &node.components.containerd);
    let directory =
        step.artifact(if node.enrolled.host.old_libc { Product::ContainerdStatic } else { Product::Containerd })?;
    step.tool(&directory, "ctr");
    step.directory(network::CONFIG_DIR);
    // Version 2 is read by every release from 1.6 on, so it also survives a rollback.
    let mut config = json!({
        "version": 2,
        "plugins": {CRI: {
            "sandbox_image": node.inputs.lock.pause,
            "cni": {"bin_dir": network::BIN_DIR, "conf_dir": network::CONFIG_DIR},
            "registry": {"config_path": registries::DIRECTORY},
            "containerd": {"runtimes": {"runc": {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": true}}}},
        }},
    });
    if node.enrolled.host.traits.selinux {
        config["plugins"][CRI]["enable_selinux"] = true.into();
    }
    let (mode, config) = registries::with_credentials(toml(&overrides.configure(config)), node.inputs);
    let config = step.file(&node.own_path("/etc/containerd/config.toml"), mode, config);
    step.flag("config", config);
    step.live(|step| registries::hosts_files(step, node.inputs));
    step.step.conclusive = true;
    step.needs(&[host::NAME, "runc"]);
    let service = Service {
        description: "containerd",
        command: &[&format!("{directory}/containerd")],
        after: &[],
        settings: &[
            // It says when it is ready, so it needs no probe.
            ("Type", "notify"),
            // Containers must outlive a restart.
            ("KillMode", "process"),
            ("Delegate", "yes"),
            ("TasksMax", "infinity"),
            ("LimitNPROC", "infinity"),
            ("OOMScoreAdjust", "-999"),
            (
                "Environment",
                &format!("PATH={directory}:{BIN}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            ),
        ],
    };
    Ok(step.service(service, overrides, None))
}

/// TOML has no null, so one inside a list is left out.
pub fn toml(table: &Map<String, Value>) -> String {
    fn convert(value: &Value) -> Option<toml::Value> {
        match value {
            Value::Array(items) => Some(items.iter().filter_map(convert).collect::<Vec<_>>().into()),
            Value::Object(table) => Some(convert_table(table).into()),
            scalar => toml::Value::try_from(scalar).ok(),
        }
    }
    fn convert_table(table: &Map<String, Value>) -> toml::Table {
        table.iter().filter_map(|(key, value)| Some((key.clone(), convert(value)?))).collect()
    }
    convert_table(table).to_string()
}
