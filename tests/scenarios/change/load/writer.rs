//! Writes ConfigMaps from one node, and remembers which were acknowledged.

use std::{
    collections::HashSet,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_common::unix_seconds;
use towline_lab::{Host, Lab};

use super::api::Api;

const PACE: Duration = Duration::from_millis(200);
const MAX_WRITES: usize = 9000;

/// Its thread ends at the first write after this is dropped.
pub struct Writer {
    /// Each write's name, or why it failed.
    results: Receiver<Result<String>>,
    acknowledged: Vec<String>,
}

impl Writer {
    pub fn start(host: Host) -> Result<Self> {
        let (api, (sender, results)) = (Api::from_kubeconfig()?, mpsc::channel());
        thread::spawn(move || {
            if let Err(error) = host.enter_network() {
                return sender.send(Err(error));
            }
            for number in 0..MAX_WRITES {
                sender.send(write(&api, format!("write-{number}")))?;
                thread::sleep(PACE);
            }
            Ok(())
        });
        Ok(Self { results, acknowledged: Vec::new() })
    }

    pub fn is_unharmed(&mut self, lab: &Lab) -> Result<()> {
        let mut results: Vec<_> = self.results.try_iter().collect();
        // One more, so that a write which is stuck at this moment counts too.
        results.push(self.results.recv_timeout(Duration::from_secs(90)).context("writes have stopped")?);
        let (total, mut failed) = (results.len(), Vec::new());
        for result in results {
            match result {
                Ok(name) => self.acknowledged.push(name),
                Err(error) => failed.push(format!("{error:#}")),
            }
        }
        ensure!(failed.is_empty(), "of the last {total} writes, these failed:\n{}", failed.join("\n"));

        let listed = lab.kubectl(&["get", "configmaps", "--output=name"])?;
        let stored: HashSet<_> = listed.lines().filter_map(|line| line.strip_prefix("configmap/")).collect();
        let lost: Vec<_> = self.acknowledged.iter().filter(|name| !stored.contains(name.as_str())).collect();
        ensure!(lost.is_empty(), "these writes were acknowledged and are gone: {lost:?}");
        Ok(())
    }
}

fn write(api: &Api, name: String) -> Result<String> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    api.create("/api/v1/namespaces/default/configmaps", &object)
        .with_context(|| format!("{name}, at @{}", unix_seconds()))?;
    Ok(name)
}
