//! Host preparation, and the operator's own packages, files and units.

use std::collections::BTreeMap;

use towline_proto::{KernelModule, Step, Sysctl, Tier, Unit, resource::Kind};

use super::{
    Node,
    builder::{BIN, Builder},
};
use crate::spec::NETWORK_STORAGE;

pub const NAME: &str = "host";

/// Each with the path that shows it is there. br_netfilter, built in, has no entry under /sys/module.
const MODULES: [(&str, &str); 3] = [
    ("overlay", "/sys/module/overlay"),
    ("br_netfilter", "/proc/sys/net/bridge"),
    ("nf_conntrack", "/sys/module/nf_conntrack"),
];

const SYSCTLS: [&str; 2] = ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"];

/// kubelet sets these itself. With `protectKernelDefaults` it refuses to start unless they are already so.
pub const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

pub fn steps(node: &Node) -> Vec<Step> {
    let own = &node.components.host;
    let mut modules: BTreeMap<&str, String> =
        own.modules.iter().map(|name| (&**name, format!("/sys/module/{}", name.replace('-', "_")))).collect();
    let mut sysctls = BTreeMap::new();
    let mut step = Builder::new(node, NAME, Tier::Node);
    if node.role.has_kubelet() && !node.role.is_in(NETWORK_STORAGE) {
        modules.extend(MODULES.map(|(name, evidence)| (name, evidence.into())));
        sysctls.extend(SYSCTLS.map(|key| (key, "1")));
        if node.components.kubelet.config.get("protectKernelDefaults").is_some_and(|it| *it == true) {
            sysctls.extend(KUBELET_SYSCTLS);
        }
    }
    sysctls.extend(own.sysctls.iter().map(|(key, value)| (&**key, &**value)));

    own.packages.iter().for_each(|name| step.package("", name, name));
    step.operator_files(&own.files);
    super::files::add(&mut step, node);
    for (&name, evidence) in &modules {
        step.add(Kind::Module(KernelModule { name: name.into(), evidence: evidence.clone() }));
    }
    for (&key, &value) in &sysctls {
        step.add(Kind::Sysctl(Sysctl { key: key.into(), value: value.into() }));
    }
    step.text("/etc/modules-load.d/towline.conf", modules.keys().map(|name| format!("{name}\n")).collect::<String>());
    // Named to sort last: /etc/sysctl.conf, which often turns forwarding off, is read as 99-sysctl.conf.
    let settings: String = sysctls.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    step.text("/etc/sysctl.d/99-towline.conf", settings);
    step.text("/etc/profile.d/towline.sh", format!("PATH=\"$PATH:{BIN}\"\n"));

    let units = own.units.iter().map(|(name, text)| {
        let mut step = Builder::new(node, name, Tier::Node);
        step.needs(&[NAME]);
        // A timer, socket or path unit fails to start before the service that it triggers exists.
        let service = name.rsplit_once('.').map(|(stem, _)| format!("{stem}.service"));
        step.step.needs.extend(service.filter(|service| service != name && own.units.contains_key(service)));
        step.add(Kind::Unit(Unit { name: name.clone(), text: text.clone() }));
        step.step
    });
    units.chain([step.step]).collect()
}
