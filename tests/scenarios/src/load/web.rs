//! A web server that is built to lose no request, and a caller on each worker that never retries.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Lab, cache::images::BUSYBOX, wait_for};

const PATIENCE: Duration = Duration::from_secs(120);

/// Results count from the first success, since the node may not have heard of the Service yet.
const CALL: &str = r#"
call() { timeout 10 wget -qO- http://web 2>&1; }
for try in $(seq 200); do call >/dev/null && break; usleep 250000; done
for request in $(seq 7000); do
  if said=$(call) && [ "$said" = hello ]; then echo ok; else echo "$(date +%T) failed: $said"; fi
  usleep 250000
done
exec sleep 2147483647"#;

pub struct Callers {
    /// How many calls each pod had made at the last look.
    calls: BTreeMap<String, usize>,
}

impl Callers {
    pub fn start(lab: &Lab) -> Result<Self> {
        let service = object("v1", "Service", "web", json!({"selector": {"app": "web"}, "ports": [{"port": 80}]}));
        deploy(lab, "deployment/web", &json!([service, budget("web", "web"), server()]))?;
        deploy(lab, "daemonset/caller", &caller())?;
        let pods = lab.kubectl(&["get", "pods", "--selector=app=caller", "--output=name"])?;
        let mut callers = Self { calls: pods.lines().map(|pod| (pod.into(), 0)).collect() };
        ensure!(callers.calls.len() == 2, "there should be a caller on each worker: {pods:?}");
        callers.are_unharmed(lab)?;
        Ok(callers)
    }

    pub fn are_unharmed(&mut self, lab: &Lab) -> Result<()> {
        for (pod, calls) in &mut self.calls {
            // A container that has restarted has a new log, without its earlier failures.
            let restarts = lab.kubectl(&["get", pod, "-o=jsonpath={.status.containerStatuses[0].restartCount}"])?;
            ensure!(restarts == "0", "{pod} has restarted {restarts} times");
            let log = wait_for(&format!("{pod} to make more calls"), PATIENCE, || {
                let log = lab.kubectl(&["logs", pod])?;
                ensure!(log.lines().count() > *calls, "it has stopped at {calls}");
                Ok(log)
            })?;
            *calls = log.lines().count();
            let failed: Vec<_> = log.lines().filter(|&line| line != "ok").collect();
            ensure!(failed.is_empty(), "of {calls} calls from {pod}, these failed:\n{}", failed.join("\n"));
        }
        Ok(())
    }
}

/// Applies the objects, and waits until the workload among them is ready.
pub fn deploy(lab: &Lab, workload: &str, objects: &Value) -> Result<()> {
    lab.kubectl_apply(objects)?;
    lab.kubectl(&["rollout", "status", "--timeout=120s", workload]).map(drop)
}

/// Keeps one of the app's pods running.
pub fn budget(name: &str, app: &str) -> Value {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
    object("policy/v1", "PodDisruptionBudget", name, spec)
}

pub fn workload(kind: &str, app: &str, pod: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": pod});
    object("apps/v1", kind, app, json!({"selector": {"matchLabels": {"app": app}}, "template": template}))
}

pub fn container(script: &str) -> Value {
    json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn server() -> Value {
    let mut httpd = container("echo hello >/tmp/index.html; exec httpd -f -p 80 -h /tmp");
    httpd["readinessProbe"] = json!({"httpGet": {"path": "/", "port": 80}, "periodSeconds": 1, "timeoutSeconds": 5});
    // It serves on until every node has stopped sending it requests.
    httpd["lifecycle"] = json!({"preStop": {"exec": {"command": ["sleep", "4"]}}});
    let apart = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let pod = json!({
        "containers": [httpd],
        "terminationGracePeriodSeconds": 5,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    });
    let mut deployment = workload("Deployment", "web", pod);
    deployment["spec"]["replicas"] = json!(2);
    deployment
}

/// A DaemonSet, since drains leave those alone.
fn caller() -> Value {
    let pod = json!({
        "containers": [container(CALL)],
        "dnsConfig": {"options": [{"name": "attempts", "value": "1"}]},
    });
    workload("DaemonSet", "caller", pod)
}
