//! All that a host has, line by line, to be compared before an install and after a reset.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use towline_lab::{Host, wait_for};
use towline_scenarios::PATIENCE;

/// Left out: what systemd writes by itself as it boots and runs.
const SCRIPT: &str = r#"
list() { kind=$1; shift; "$@" | sed "s|^|$kind |"; }
own='/share /tmp /var/tmp /var/lib/systemd /var/log/journal /run/systemd /run/log /run/lock /run/mount /run/lab-proc'
list file find / /var /run -xdev \( $(printf -- '-path %s -o ' $own) -false \) -prune -o -printf '%p %y %m %l\n'
list content find /etc -type f -exec md5sum {} +
list unit systemctl list-unit-files --no-legend | awk '{print $1, $2, $3}'
list running systemctl list-units --plain --no-legend --state=running,failed | awk '$2 !~ /^(systemd-|dbus)/ {print $1, $2}'
list process ps -e -o comm= | grep -E 'containerd|kube|etcd|pause|sleep|dnsmasq|towline' || true
list mount findmnt --raw --noheadings --output TARGET
list link ls /sys/class/net
list address ip -4 -oneline address | awk '{print $1, $3, $5}'
list route ip -4 route
list namespace ip netns
{ iptables-save; ip6tables-save; } | grep -E '^-A|^:[^ ]+ - ' | sed 's/^/rule /'
list table nft list tables
list sysctl sysctl net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables kernel.panic vm.overcommit_memory
"#;

const DOCS: &str = include_str!("../../../docs/reset.md");

/// What may be new after any reset: how its line starts, and what the docs call it.
const NAMED: [(&str, &str); 6] = [
    ("file /run/containerd", "`/run/containerd`"),
    ("file /run/towline-agent-join.lock ", "`/run/towline-agent-join.lock`"),
    ("file /run/xtables.lock ", "`/run/xtables.lock`"),
    ("table table ip filter", "`filter`"),
    ("table table ip nat", "`nat`"),
    ("table table ip mangle", "`mangle`"),
];

pub struct Listing(BTreeSet<String>);

impl Listing {
    pub fn of(host: &Host) -> Result<Self> {
        Ok(Self(host.sh(SCRIPT)?.lines().map(|line| line.replace("table ip6 ", "table ip ")).collect()))
    }

    /// Waits until the host has all that it had, and nothing new but what the docs name and `is_expected` picks.
    pub fn comes_back(&self, host: &Host, is_expected: impl Fn(&str) -> bool) -> Result<()> {
        let is_named = |line: &str| NAMED.iter().any(|(start, name)| line.starts_with(start) && DOCS.contains(name));
        wait_for(&format!("{} to be as it was", host.name), PATIENCE, || {
            let Self(now) = Self::of(host)?;
            let new = now.difference(&self.0).filter(|line| !is_named(line) && !is_expected(line));
            let gone = self.0.difference(&now).map(|line| format!("- {line}"));
            let differences: Vec<_> = gone.chain(new.map(|line| format!("+ {line}"))).collect();
            ensure!(differences.is_empty(), "it differs by:\n{}", differences.join("\n"));
            Ok(())
        })
    }
}
