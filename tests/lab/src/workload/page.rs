//! The proof that a cluster works: one pod fetches a page from another, by its Service's name.

use anyhow::Result;
use serde_json::{Value, json};

use super::{PATIENCE, pod, service};
use crate::{Lab, cache::images::BUSYBOX, wait_for};

/// What the page says.
pub const PAGE: &str = "Hello from the lab";

/// Polls inside the pod, where an attempt costs far less than a run of kubectl.
const FETCH: &str = "for try in $(seq 20); do timeout 1 wget -qO- http://page && exit; usleep 100000; done; exit 1";

impl Lab {
    /// Makes the pod and Service `page` on w1, and the pod `client` on w2.
    pub fn deploy_page(&self) -> Result<()> {
        self.deploy_page_on("w1", "w2")
    }

    pub fn deploy_page_on(&self, server: &str, client: &str) -> Result<()> {
        let serve = format!("echo {PAGE} >/tmp/index.html; exec httpd -f -v -p 8080 -h /tmp");
        let objects = json!([
            service("page", 80, 8080),
            busybox("page", server, &serve),
            busybox("client", client, "exec sleep 2147483647"),
        ]);
        self.deploy("the page", &objects)
    }

    /// Has the client load the page afresh, for as long as that takes, and returns its text.
    pub fn fetch_page(&self) -> Result<String> {
        self.wait_for_condition("pod/client", "Ready")?;
        wait_for("the page to load", PATIENCE, || self.kubectl(&["exec", "client", "--", "sh", "-c", FETCH]))
    }
}

fn busybox(name: &str, node: &str, script: &str) -> Value {
    let spec = json!({
        "nodeSelector": {"kubernetes.io/hostname": node},
        "dnsConfig":
            {"options": [{"name": "timeout", "value": "1"}, {"name": "attempts", "value": "1"}]},
        "containers": [{"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]}],
    });
    pod(name, spec)
}
