//! Writes ConfigMaps from one node, and remembers which were acknowledged.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_common::unix_seconds;
use towline_lab::{Host, Lab, wait_for};

use super::api::Api;
use crate::PATIENCE;

const PACE: Duration = Duration::from_millis(200);
const MAX_WRITES: usize = 9000;
const API_PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6444);

/// Keeps the names of two writers apart.
static WRITERS: AtomicUsize = AtomicUsize::new(0);

/// Its thread ends at the first write after this is dropped.
pub struct Writer {
    /// Each write's name, or why it failed.
    results: Receiver<Result<String>>,
    acknowledged: Vec<String>,
}

impl Writer {
    pub fn start(host: Host) -> Result<Self> {
        Self::start_towards(host, API_PROXY)
    }

    /// Writes to `server`, from `host`'s network.
    pub fn start_towards(host: Host, server: SocketAddr) -> Result<Self> {
        let ((sender, results), writer) = (mpsc::channel(), WRITERS.fetch_add(1, Ordering::Relaxed));
        thread::spawn(move || {
            if let Err(error) = host.enter_network() {
                return sender.send(Err(error));
            }
            for number in 0..MAX_WRITES {
                sender.send(write(server, format!("write-{writer}-{number}")))?;
                thread::sleep(PACE);
            }
            Ok(())
        });
        Ok(Self { results, acknowledged: Vec::new() })
    }

    /// No write has failed since the last look, and none is lost.
    pub fn is_unharmed(&mut self, lab: &Lab) -> Result<()> {
        let failed = self.collect()?;
        ensure!(failed.is_empty(), "these writes failed:\n{}", failed.join("\n"));
        all_stored(lab, &self.acknowledged)
    }

    /// For after a fault, in which writes may fail: they succeed again, and none that was acknowledged is lost.
    pub fn has_lost_nothing(&mut self, lab: &Lab) -> Result<()> {
        wait_for("writes to succeed", PATIENCE, || {
            let failed = self.collect()?;
            ensure!(failed.is_empty(), "{}", failed.join("\n"));
            Ok(())
        })?;
        all_stored(lab, &self.acknowledged)
    }

    /// The writes that had been acknowledged at the last look.
    pub fn acknowledged(&self) -> &[String] {
        &self.acknowledged
    }

    /// Returns why each write since the last look failed, if it did.
    fn collect(&mut self) -> Result<Vec<String>> {
        let mut results: Vec<_> = self.results.try_iter().collect();
        // One more, so that a write which is stuck at this moment counts too.
        results.push(self.results.recv_timeout(Duration::from_secs(90)).context("writes have stopped")?);
        let mut failed = Vec::new();
        for result in results {
            match result {
                Ok(name) => self.acknowledged.push(name),
                Err(error) => failed.push(format!("{error:#}")),
            }
        }
        Ok(failed)
    }
}

pub fn all_stored(lab: &Lab, writes: &[String]) -> Result<()> {
    let listed = wait_for("the API to answer", PATIENCE, || lab.kubectl(&["get", "configmaps", "--output=name"]))?;
    let stored: HashSet<_> = listed.lines().filter_map(|line| line.strip_prefix("configmap/")).collect();
    let lost: Vec<_> = writes.iter().filter(|name| !stored.contains(name.as_str())).collect();
    ensure!(lost.is_empty(), "these writes were acknowledged and are gone: {lost:?}");
    Ok(())
}

/// With the lab's kubeconfig as it is now, so that a scenario can hand the writer a new one.
fn write(server: SocketAddr, name: String) -> Result<String> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    Api::from_kubeconfig(server)?
        .create("/api/v1/namespaces/default/configmaps", &object)
        .with_context(|| format!("{name}, at @{}", unix_seconds()))?;
    Ok(name)
}
