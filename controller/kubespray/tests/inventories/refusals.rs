//! What cannot be imported, and the limits.

use crate::{HOSTS, import, refused, shows, with_variables};

#[test]
fn an_error_names_the_inventorys_own_variable() {
    for (variables, reasons) in [
        ("kube_version: v1.28.2", &["group_vars/all.yml:1: kube_version", "1.28.2"][..]),
        ("kube_version: \"{{ lookup('env', 'UNSET') }}\"", &["kube_version", "empty"]),
        ("kube_pods_subnet: '{{ ansible_default_ipv4.network }}/16'", &["kube_pods_subnet", "fact"]),
        ("\nkube_pods_subnet: 10.233.0.0", &["all.yml:2: kube_pods_subnet", "10.233.0.0"]),
        ("cluster_name: My_Cluster", &["all.yml:1: cluster_name", "My_Cluster"]),
        ("kube_version: 1.34", &["all.yml:1: kube_version", "all three numbers"]),
        ("kube_network_plugin: contiv", &["kube_network_plugin", "contiv"]),
        ("kube_proxy_mode: userspace", &["kube_proxy_mode", "userspace"]),
        ("ipv4_stack: false", &["ipv4_stack", "IPv6-only"]),
        ("kubelet_max_pods: many", &["kubelet_max_pods", "whole number"]),
        ("node_taints: [gpu]", &["node_taints", "gpu"]),
        ("node_labels: {a: b c}", &["node_labels", "b c"]),
        ("ip: 10.0.0.1", &["all.yml:1: ip", "also the address of cp1"]),
        ("kube_override_hostname: same", &["hosts.ini:6", "also the name of the host \"cp1\""]),
        ("etcd_version: 3.3.1", &["etcd_version", "3.3.1"]),
        ("- a", &["all.yml:1", "as a map"]),
        ("a: {{ b }}", &["all.yml:1", "quotes"]),
    ] {
        refused(with_variables(variables), reasons);
    }
}

#[test]
fn a_broken_inventory_is_refused_by_line() {
    for (lines, reason) in [
        ("[kube_node:child]", "no known kind"),
        ("[kube node]", "no blanks"),
        ("[typo:vars]", "\"typo\" is not declared"),
        ("w[3:1]", "backwards"),
        ("w[01:100]", "as many digits"),
        ("w[1:3:0]", "step"),
        ("ansible_user=root", "[group:vars]"),
    ] {
        refused(import(&[("hosts.ini", &format!("{HOSTS}{lines}"))]), &["hosts.ini:7", reason]);
    }
    refused(import(&[("hosts.ini", "[a:children]\nb\n[b:children]\na\n")]), &["inside itself"]);
    refused(import(&[("hosts.yml", "all:\n  hosts:\n  - a\n")]), &["hosts.yml:3", "hosts as a map"]);
    refused(import(&[("hosts", "$ANSIBLE_VAULT;1.1;AES256\n00\n")]), &["encrypted"]);
}

#[test]
fn what_towline_does_differently_is_said_by_name() {
    for (variables, note) in [
        ("container_manager: crio", "container_manager: Towline runs containerd, not CRI-O"),
        ("kube_apiserver_port: 443", "kube_apiserver_port: Towline's API servers listen on 6443"),
        ("kubelet_custom_flags: [--node-ip=10.0.0.1]", "\"node-ip\" is left out"),
        ("calico_version: 3.26.0", "calico_version: Towline has no manifest of that release"),
        ("cloud_provider: external\nexternal_cloud_provider: vsphere", "no cloud controller for \"vsphere\""),
        ("node_taints: a:NoSchedule", "node_taints: left out"),
        (
            "no_proxy: \"{{ ['w1'] | map('extract', hostvars, ['ansible_eth0', 'a']) }}\"\nhttp_proxy: a",
            "`ansible_eth0` is a fact",
        ),
        ("metallb_enabled: true", "group_vars/all.yml:1: metallb_enabled"),
    ] {
        shows(with_variables(variables).unwrap().remarks, &[note]);
    }
}

#[test]
fn each_limit_is_kept() {
    let ini = |more: String| import(&[("hosts.ini", &format!("{HOSTS}{more}"))]);
    refused(ini("n[0:99999999999]".into()), &["limit of 20000 hosts"]);
    refused(ini("n[0:999][0:999][0:999]".into()), &["limit of 20000 hosts"]);
    refused(ini(format!("n[0:9999]{}", " a=1".repeat(300))), &["limit of 2000000"]);
    refused(ini("#".repeat(9 << 20)), &["limit of 8 MiB"]);
    refused(
        ini((0..40).map(|n| format!("[g{n}:children]\ng{}\n", n + 1)).collect::<String>() + "[g40]"),
        &["32 levels"],
    );
    refused(ini(format!("w2 eviction_hard={}", "[".repeat(100_000))), &["eviction_hard"]);

    refused(with_variables(&format!("a: {}{}", "[".repeat(50), "]".repeat(50))), &["nested more than 32"]);
    let tower = |form: &dyn Fn(usize) -> String, top| (1..=top).map(form).collect::<String>();
    let aliases = tower(&|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1), 25);
    refused(with_variables(&format!("a0: &a0 x\n{aliases}")), &["aliases expanded"]);
    for (form, reason) in [("{{ @ }}{{ @ }}{{ @ }}", "limit"), ("{{ [@, @, @] }}", "limit")] {
        let templates = tower(&|n| format!("a{n}: '{}'\n", form.replace('@', &format!("a{}", n - 1))), 25);
        refused(with_variables(&format!("a0: x\n{templates}dns_domain: '{{{{ a25 }}}}'")), &["dns_domain", reason]);
    }
    let chain = tower(&|n| format!("a{n}: '{{{{ a{} }}}}'\n", n - 1), 100);
    refused(with_variables(&format!("a0: x\n{chain}dns_domain: '{{{{ a100 }}}}'")), &["more than 32 deep"]);
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    refused(with_variables(&format!("dns_domain: '{endless}'")), &["dns_domain", "limit of 500000 steps"]);
    refused(with_variables("dns_domain: \"{{ 'a' * 99999999 }}\""), &["dns_domain", "limit"]);
}
