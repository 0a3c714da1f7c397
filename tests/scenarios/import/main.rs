//! The inventory in `lab` is imported, and installs a cluster of two hosts.
#![cfg(test)]

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_lab::{KUBERNETES, Lab, PAGE, Run, Spec, wait_for};
use towline_plan::spec::{Source, write};
use towline_scenarios::{PATIENCE, checks, fails, items, shows};

#[test]
fn an_imported_inventory_installs_a_cluster() {
    let lab = Lab::fresh().unwrap();
    checks! {
        install[&lab];
        the_cluster_is_as_the_inventory_says[&lab];
    }
}

fn install(lab: &Lab) -> Result<()> {
    let usual = lab.spec()?.0;
    lab.unpack_packages()?;
    let mut import = lab.hub().command("towline");
    import.args(["import", "kubespray", concat!(env!("CARGO_MANIFEST_DIR"), "/import/lab")]);
    let outcome = import.args(["-e", &releases(&usual).to_string()]).outcome("")?;
    ensure!(outcome.status == 0, "{outcome:?}");
    shows(&outcome.stderr, &["k8s_cluster/cluster.yml:8: helm_enabled"])?;
    let imported = write::short(&Source::parse("the imported spec", &outcome.stdout)?.0);

    // Kubespray has no variable for the digests of programs that it runs from images, nor for this of containerd's.
    // And the lab has no images of any plugin that Kubespray offers.
    let is_from_image = |row: &&Value| row["name"].as_str().is_some_and(|it| it.starts_with("kube-"));
    let rows = items(&usual["downloads"]["artifacts"]).filter(is_from_image);
    let rows: Vec<_> = rows.chain(items(&imported["downloads"]["artifacts"])).cloned().collect();
    lab.install(&Spec(imported).merge(json!({
        "downloads": {"artifacts": rows},
        "components": {"containerd": usual["components"]["containerd"]},
        "network": {"plugin": "builtin"},
    })))
    .map(drop)
}

/// Kubespray's variables for the versions and digests of the lab's own builds.
fn releases(usual: &Value) -> Value {
    let mut variables = json!({"kube_version": KUBERNETES});
    for (key, name) in [("etcd", "etcd"), ("containerd", "containerd"), ("runc", "runc"), ("cniPlugins", "cni")] {
        variables[format!("{name}_version")] = usual["downloads"]["versions"][key].clone();
    }
    for row in items(&usual["downloads"]["artifacts"]) {
        let [product, arch, version] = ["name", "arch", "version"].map(|key| row[key].as_str().unwrap());
        let name = match product {
            "kubelet" | "kubectl" | "runc" => product,
            "etcd" => "etcd_binary",
            "containerd" => "containerd_archive",
            "cni-plugins" => "cni_binary",
            _ => continue,
        };
        variables[format!("{name}_checksums")][arch][version] = row["sha256"].clone();
    }
    variables
}

fn the_cluster_is_as_the_inventory_says(lab: &Lab) -> Result<()> {
    lab.deploy_page_on("w1", "w1")?;
    assert_eq!(lab.fetch_page()?, PAGE);
    let worker = lab.kubectl_json(&["get", "node", "w1"])?;
    assert_eq!(worker["metadata"]["labels"]["lab.test/tier"], "edge");
    assert_eq!(worker["status"]["capacity"]["pods"], "50");
    // Kubespray's defaults, and not Towline's.
    shows(worker["spec"]["podCIDR"].as_str().unwrap(), &["10.233.6"])?;
    assert_eq!(lab.kubectl_json(&["get", "service", "kubernetes"])?["spec"]["clusterIP"], "10.233.0.1");
    assert_ne!(worker["status"]["allocatable"]["cpu"], worker["status"]["capacity"]["cpu"]);

    let mut privileged = lab.hub().command("kubectl");
    privileged.args(["run", "root", "--namespace=kube-public", "--image=none", "--privileged", "--dry-run=server"]);
    fails(&mut privileged, "", &["violates PodSecurity \"baseline"])?;
    wait_for("the audit log to have that refusal", PATIENCE, || {
        lab.host("cp1")?
            .sh("grep -q 'violates PodSecurity' /var/log/kubernetes/audit/kube-apiserver-audit.log")
            .map(drop)
    })
}
