//! What a program leaves in the kernel: chains, tables, sets and virtual servers. Nothing of another program's goes.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use towline_proto::Remnants;

use super::{Drift, Resource, link::interfaces::addresses_of, ruleset};
use crate::command::{find, run, run_with_input};

fn is_among(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|it| it.strip_suffix('*').map_or(it == name, |prefix| name.starts_with(prefix)))
}

/// From the output of iptables-save, the input for iptables-restore. A chain that someone else's rule leads to is
/// emptied, and stays.
fn chain_removal(remnants: &Remnants, saved: &str) -> String {
    let signature = remnants.signature.to_lowercase();
    let is_signed = |rule: &str| {
        let rule = rule.to_lowercase();
        rule.starts_with(&signature) || rule.contains(&format!(" --comment \"{signature}"))
    };
    let mut script = String::new();
    for section in format!("\n{saved}").split("\n*").skip(1) {
        let table = section.lines().next().unwrap_or_default();
        let goes = |chain: &str| is_among(&remnants.chains, &format!("{table}/{chain}"));
        let declared = section.lines().filter_map(|line| line.strip_prefix(':')?.split(' ').next());
        let chains: Vec<_> = declared.filter(|chain| goes(chain)).collect();
        let rules = section.lines().filter_map(|line| line.strip_prefix("-A "));
        let leading_there = rules.filter_map(|rule| {
            let [target, "-j" | "-g"] = *rule.rsplit(' ').take(2).collect::<Vec<_>>() else { return None };
            (goes(target) && !goes(rule.split(' ').next()?)).then_some((rule, target))
        });
        let (own, foreign): (Vec<_>, Vec<_>) = leading_there.partition(|(rule, _)| is_signed(rule));
        if !chains.is_empty() {
            script += &format!("*{table}\n");
            // To declare a chain is to empty it.
            script.extend(chains.iter().map(|chain| format!(":{chain} - [0:0]\n")));
            script.extend(own.iter().map(|(rule, _)| format!("-D {rule}\n")));
            let unused = chains.iter().filter(|chain| foreign.iter().all(|(_, target)| target != *chain));
            script.extend(unused.map(|chain| format!("-X {chain}\n")));
            script += "COMMIT\n";
        }
    }
    script
}

/// From the output of `ipvsadm --save`, the input for `ipvsadm --restore`.
fn server_removal(addresses: &[IpAddr], saved: &str) -> String {
    let removal = |line: &str| {
        let ["-A", protocol, server, ..] = *line.split(' ').collect::<Vec<_>>() else { return None };
        addresses.contains(&server.parse::<SocketAddr>().ok()?.ip()).then(|| format!("-D {protocol} {server}\n"))
    };
    saved.lines().filter_map(removal).collect()
}

fn feed(command: &[&str], script: &str) -> Result<()> {
    if script.is_empty() { Ok(()) } else { run_with_input(command, script).map(drop) }
}

/// `edit` turns the output of iptables-save into the input for iptables-restore.
pub fn edit_rules(edit: impl Fn(&str) -> String) -> Result<()> {
    // A host may have no IPv6.
    let saved = [("iptables", run(&["iptables-save"])?), ("ip6tables", run(&["ip6tables-save"]).unwrap_or_default())];
    saved
        .iter()
        .try_for_each(|(program, saved)| feed(&[&format!("{program}-restore"), "--wait", "--noflush"], &edit(saved)))
}

impl Resource for Remnants {
    fn observe(&self) -> Result<Drift> {
        Ok(None)
    }

    fn converge(&self) -> Result<()> {
        Ok(())
    }

    /// Where a tool was never installed, the program cannot have used it.
    fn remove(&self) -> Result<()> {
        if !self.chains.is_empty() && find("iptables-save").is_some() {
            // The program's successor may rewrite a chain between the reading and the writing.
            let remove = || edit_rules(|saved| chain_removal(self, saved));
            remove().or_else(|_| remove())?;
        }
        if find("nft").is_some() {
            self.tables.iter().try_for_each(|table| ruleset::replace(table, ""))?;
        }
        if !self.ipsets.is_empty() && find("ipset").is_some() {
            let sets = run(&["ipset", "list", "-name"]).unwrap_or_default();
            for set in sets.lines().filter(|set| is_among(&self.ipsets, set)) {
                // A set that a rule still names cannot be destroyed.
                run(&["ipset", "destroy", set]).or_else(|_| run(&["ipset", "flush", set]))?;
            }
        }
        if !self.ipvs_link.is_empty() && nix::net::if_::if_nametoindex(&*self.ipvs_link).is_ok() {
            let saved = run(&["ipvsadm", "--save", "--numeric"])?;
            feed(&["ipvsadm", "--restore"], &server_removal(&addresses_of(&self.ipvs_link)?, &saved))?;
            run(&["ip", "link", "delete", &self.ipvs_link])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_programs_keep_their_chains_and_rules() {
        let chains = ["nat/KUBE-SERVICES", "nat/KUBE-SVC-*", "nat/KUBE-MARK-MASQ"].map(String::from).into();
        let saved = r#"*filter
:KUBE-SERVICES - [0:0]
COMMIT
# Generated by iptables-save
*nat
:OUTPUT ACCEPT [0:0]
:MINE - [0:0]
:KUBE-KUBELET-CANARY - [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-A - [0:0]
-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A OUTPUT -j MINE
-A MINE -j KUBE-MARK-MASQ
-A KUBE-SERVICES -j KUBE-SVC-A
COMMIT
"#;
        let expected = r#"*nat
:KUBE-MARK-MASQ - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-A - [0:0]
-D OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-X KUBE-SERVICES
-X KUBE-SVC-A
COMMIT
"#;
        let remnants = Remnants { chains, signature: "kube".into(), ..Remnants::default() };
        assert_eq!(chain_removal(&remnants, saved), expected);
    }

    #[test]
    fn only_virtual_servers_at_the_links_addresses_go() {
        let saved = "-A -t 10.96.0.1:443 -s rr\n-a -t 10.96.0.1:443 -r 10.0.0.11:6443 -m -w 1\n\
                     -A -t 192.0.2.1:443 -s wlc\n-A -f 1 -s rr\n-A -u [fd00::a]:53 -s rr\n";
        let addresses = ["10.96.0.1", "fd00::a"].map(|it| it.parse().unwrap());
        assert_eq!(server_removal(&addresses, saved), "-D -t 10.96.0.1:443\n-D -u [fd00::a]:53\n");
    }
}
