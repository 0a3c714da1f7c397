//! The builtin network: the reference CNI plugins on a bridge, with kernel VXLAN between nodes.

use serde_json::json;
use towline_proto::{KernelModule, Overlay, Ruleset, Step, Tier, Unit, file::Source, resource::Kind};

use super::{
    Node, Unrendered,
    builder::{AGENT, Builder, cluster_step},
    host, systemd,
};
use crate::{catalogue::Product, spec::Spec};

pub const NAME: &str = "network";
pub const UNIT: &str = "towline-network";
pub const BIN_DIR: &str = "/opt/cni/bin";
pub const CONFIG_DIR: &str = "/etc/cni/net.d";
const VXLAN_OVERHEAD: u32 = 50;

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let mut step = Builder::new(node, NAME, Tier::Node);
    let (range, subnet) = (node.pod_range()?, node.spec.network.pod_subnet);
    let mtu = node.enrolled.host.mtu(node.address) - VXLAN_OVERHEAD;
    step.package("ip", "iproute2", "iproute");
    step.package("nft", "nftables", "nftables");
    step.add(Kind::Module(KernelModule { name: "vxlan".into(), evidence: "/sys/module/vxlan".into() }));
    step.live(|step| {
        let directory = step.artifact(Product::CniPlugins)?;
        // Copies, since other plugins mount this directory into pods, where links would lead nowhere.
        for plugin in Product::CniPlugins.members(node.inputs.lock.cni_plugins, node.enrolled.host.arch) {
            step.file(&format!("{BIN_DIR}/{plugin}"), 0o755, Source::CopyOf(format!("{directory}/{plugin}")));
        }
        Ok(())
    })?;
    let (node_address, pod_range) = (node.address.to_string(), range.to_string());
    step.add(Kind::Overlay(Overlay { link: "towline0".into(), vni: 1, port: 8472, mtu, node_address, pod_range }));
    let config = json!({
        "cniVersion": "1.0.0",
        "name": "towline",
        "plugins": [
            {
                "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": mtu,
                // Under /run, so that a power cut leaks no address.
                "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "ranges": [[{"subnet": range}]]},
            },
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    });
    step.json(&format!("{CONFIG_DIR}/10-towline.conflist"), config);
    // The bridge plugin's own masquerading would also hide a pod's address from pods on other nodes.
    let chains = format!(
        "chain postrouting {{\n  type nat hook postrouting priority 110;\n  \
         ip saddr {range} ip daddr != {{ {subnet}, 224.0.0.0/4 }} masquerade fully-random \
         comment \"{range} leaving {subnet}\"\n}}\n"
    );
    step.add(Kind::Ruleset(Ruleset { table: "towline".into(), chains }));
    let settings = [
        ("Type", "oneshot".into()),
        ("RemainAfterExit", "yes".into()),
        ("ExecStart", systemd::command([AGENT, "restore"])),
    ];
    let text = systemd::unit("Links, routes and masquerading for pods", &["nftables"], &settings);
    step.add(Kind::Unit(Unit { name: format!("{UNIT}.service"), text }));
    step.needs(&[host::NAME]);
    // A pod keeps the address and MTU that it started with.
    step.step.drain_key = format!("{range} {mtu}");
    Ok(step.step)
}

/// A policy that is accepted and then ignored looks like protection, and is none.
pub fn policy_guard(spec: &Spec) -> Option<Step> {
    const NAME: &str = "towline-unenforced-network-policy";
    let message = "this cluster's builtin network does not enforce NetworkPolicy, so this one would protect nothing; \
        to accept it anyway, set network.allowUnenforcedPolicies in the Towline spec";
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": NAME}, "spec": spec});
    let rule = json!({"apiGroups": ["networking.k8s.io"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["networkpolicies"]});
    let validation =
        json!({"expression": "has(object.metadata.deletionTimestamp)", "message": message, "reason": "Forbidden"});
    let objects = [
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": NAME, "validationActions": ["Deny"]})),
    ];
    (!spec.network.allow_unenforced_policies).then(|| cluster_step("network-policy-guard", objects))
}
