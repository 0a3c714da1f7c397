//! The operator's own files, sysctls and units. Taking them out of the spec gives the host back what it had.

use anyhow::Result;
use serde_json::json;
use towline_scenarios::cluster::Cluster;

const STATE: &str = "cat /etc/issue /proc/sys/net/ipv4/tcp_keepalive_time; systemctl is-active greet || true";

pub fn host_settings_arrive_in_order_and_leave_the_host_as_it_was(cluster: &mut Cluster) -> Result<()> {
    let (host, plain) = (cluster.lab.host("w2")?, cluster.spec());
    let before = host.sh(STATE)?;
    // The unit fails if it starts before its file is there.
    let unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/grep -q ours /etc/issue\n";
    let settings = json!({"host": {
        "files": {"/etc/issue": "ours\n"},
        "sysctls": {"net.ipv4.tcp_keepalive_time": "601"},
        "units": {"greet.service": unit},
    }});
    cluster.apply(&plain.clone().components(settings), "")?;
    assert_eq!(host.sh(STATE)?, "ours\n601\nactive");

    cluster.apply(&plain, "--allow removal")?;
    assert_eq!(host.sh(STATE)?, before);
    assert_eq!(host.try_sh("ls /etc/systemd/system/greet.service")?.stdout, "", "the unit should be gone");
    Ok(())
}
