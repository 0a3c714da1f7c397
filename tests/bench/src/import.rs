//! Imports an inventory of 5,000 hosts, against `ansible-inventory --list`, which only reads it.

use std::{fmt::Write, fs, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Lab, Run, Stopwatch, cache::machine, paths};
use towline_plan::spec::Source;

use crate::compare::{median, round};

const HOSTS: usize = 5000;
const RACK: usize = 100;

pub fn run(runs: usize) -> Result<Value> {
    println!("\nimport: {HOSTS} hosts");
    let (clock, lab) = (Stopwatch::start(), Lab::fresh()?);
    lab.unpack_packages()?;
    if Command::new("ansible-inventory").arg("--version").run().is_err() {
        machine::install(&["ansible-core"])?;
    }
    let version = Command::new("ansible-inventory").arg("--version").run()?;
    let directory = paths::hub().join("fleet");
    write_inventory(&directory)?;
    let inventory = directory.join("inventory.ini");
    let time = |command: &mut Command| {
        let began = Instant::now();
        anyhow::Ok((command.run()?, began.elapsed().as_secs_f64()))
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let mut towline = Command::new(paths::share().join("bin/towline"));
        let (spec, seconds) =
            clock.step("towline import", || time(towline.args(["import", "kubespray"]).arg(&inventory)))?;
        ours.push(seconds);
        let mut ansible = Command::new("ansible-inventory");
        let (list, seconds) =
            clock.step("ansible-inventory", || time(ansible.args(["--list", "-i"]).arg(&inventory)))?;
        theirs.push(seconds);
        agree(&spec, &serde_json::from_str(&list)?)?;
    }
    let (towline, ansible) = median(&ours).zip(median(&theirs)).context("no run")?;
    Ok(json!({
        "benchmark": "import",
        "hosts": HOSTS,
        "ansible": version.lines().next(),
        "towline_seconds": towline,
        "ansible_seconds": ansible,
        "times_faster": round(ansible / towline),
    }))
}

/// Each host must have the address, the labels and the limit of pods that Ansible gives it.
fn agree(spec: &str, list: &Value) -> Result<()> {
    let (spec, _) = Source::parse("the imported spec", spec)?;
    ensure!(spec.nodes.len() == HOSTS, "the spec has {} nodes", spec.nodes.len());
    for (name, node) in &spec.nodes {
        let theirs = &list["_meta"]["hostvars"][&**name];
        let label = |key| spec.groups_of(node).map(|it| &it.labels).chain([&node.labels]).find_map(|it| it.get(key));
        let pods = spec.components_of(node).kubelet.config.get("maxPods").cloned();
        let ours = json!([node.address, label("example.com/rack"), pods]);
        ensure!(
            ours == json!([theirs["ip"], theirs["rack"], theirs["kubelet_max_pods"]]),
            "{name} has {ours}, and not {theirs}"
        );
    }
    Ok(())
}

/// Racks of hosts, each rack with a file of group_vars and each host with one of host_vars.
fn write_inventory(directory: &Path) -> Result<()> {
    let write = |name: &str, text: &str| {
        let path = directory.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text))
    };
    let mut hosts = String::from("[kube_control_plane]\nnode[0000:0002]\n\n[etcd:children]\nkube_control_plane\n");
    for rack in 0..HOSTS / RACK {
        writeln!(hosts, "\n[kube_node:children]\nrack{rack}\n\n[rack{rack}]")?;
        for slot in 0..RACK {
            let name = format!("node{:04}", rack * RACK + slot);
            writeln!(hosts, "{name} ansible_host=172.16.{rack}.{}", slot + 1)?;
            let own = format!(
                "ip: 172.20.{rack}.{}\nasset_tag: A-{rack}-{slot}\nbmc: {{host: {name}.bmc.example.com}}\n",
                slot + 1
            );
            write(&format!("host_vars/{name}.yml"), &own)?;
        }
        let gpu =
            if rack % 10 == 9 { "kubelet_max_pods: 60\nnode_taints: ['nvidia.com/gpu:NoSchedule']\n" } else { "" };
        write(&format!("group_vars/rack{rack}.yml"), &format!("rack: r{rack}\nzone: z{}\n{gpu}", rack % 3))?;
    }
    write("inventory.ini", &hosts)?;
    // Kubespray's sample sets about this many that Towline has no use for.
    let others: String = (0..100).map(|index| format!("addon_{index}_enabled: false\n")).collect();
    write("group_vars/all/addons.yml", &others)?;
    write("group_vars/all/cluster.yml", CLUSTER)?;
    Ok(())
}

const CLUSTER: &str = r#"ansible_user: deploy
kube_version: 1.34.3
cluster_name: fleet.example
dns_domain: "{{ cluster_name }}"
kube_pods_subnet: 10.128.0.0/11
kubelet_max_pods: 200
kube_feature_gates: [InPlacePodVerticalScaling=true]
node_labels:
  example.com/rack: "{{ rack }}"
  topology.kubernetes.io/zone: "eu-{{ zone }}"
loadbalancer_apiserver: {address: 172.21.0.1, port: 6443}
containerd_registries_mirrors: [{prefix: docker.io, mirrors: [{host: "https://mirror.example.com"}]}]
"#;
