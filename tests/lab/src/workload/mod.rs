//! Using a cluster in the lab, whoever installed it.

pub mod extension;
pub mod page;

use std::{fs::File, time::Duration};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use serde_json::{Value, json};

use crate::{Host, Lab, Run, files, hub, paths, wait_for};

const PATIENCE: Duration = Duration::from_secs(180);

impl Lab {
    /// Sets kubectl up on the hub and on every host.
    pub fn set_kubeconfig(&self, kubeconfig: &str) -> Result<()> {
        // Clients read it while it is being replaced.
        let next = paths::kubeconfig().with_extension("next");
        files::write(&next, format!("{kubeconfig}\n"))?;
        Ok(std::fs::rename(next, paths::kubeconfig())?)
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.hub().command("kubectl").args(arguments).run()
    }

    /// The same with `-o json`, parsed.
    pub fn kubectl_json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&[arguments, &["-o", "json"]].concat())?)?)
    }

    /// Applies one object, or an array of them in order.
    pub fn kubectl_apply(&self, objects: &Value) -> Result<String> {
        let document = match objects {
            Value::Array(items) => &json!({"apiVersion": "v1", "kind": "List", "items": items}),
            object => object,
        };
        // The server validates anyway, and kubectl's own check costs a download of the schema.
        let arguments = ["apply", "--server-side", "--validate=false", "-f", "-"];
        self.hub().command("kubectl").args(arguments).feed(&document.to_string())
    }

    /// A new cluster refuses pods until it has made the default service account.
    fn deploy(&self, what: &str, objects: &Value) -> Result<()> {
        wait_for(&format!("{what} to be accepted"), PATIENCE, || self.kubectl_apply(objects))?;
        Ok(())
    }

    fn wait_for_condition(&self, object: &str, condition: &str) -> Result<()> {
        let flag = format!("--for=condition={condition}");
        wait_for(&format!("{object} to be {condition}"), PATIENCE, || {
            self.kubectl(&["wait", "--timeout=30s", &flag, object]).map(drop)
        })
    }
}

impl Host {
    /// Moves this thread onto the host's network, where it can be a client of the host's loopback ports.
    pub fn enter_network(&self) -> Result<()> {
        let namespace = File::open(hub::namespace_path(&self.namespace()));
        let namespace = namespace.with_context(|| format!("{} is not on", self.name))?;
        setns(namespace, CloneFlags::CLONE_NEWNET).with_context(|| format!("entering {}'s network", self.name))
    }
}

fn service(name: &str, port: u16, target_port: u16) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": port, "targetPort": target_port}]},
    })
}

fn pod(name: &str, mut spec: Value) -> Value {
    // These programs ignore SIGTERM, and would hold up every drain.
    spec["terminationGracePeriodSeconds"] = json!(1);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": spec,
    })
}
