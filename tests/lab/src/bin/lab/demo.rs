//! From nothing to a working cluster, with a word on each step.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_lab::{FIVE_HOSTS, KUBERNETES, KUBERNETES_NEXT, Lab, paths};

pub fn run(lab: &Lab) -> Result<()> {
    lab.unpack_packages()?;
    println!("==> Booting {}", FIVE_HOSTS.join(", "));
    let hosts = lab.boot(&FIVE_HOSTS)?;

    println!("==> Starting the controller, installing the agent on each host and joining it");
    lab.start_controller()?;
    lab.enrol(&hosts)?;

    println!("==> towline apply -f cluster.yaml --yes");
    // The page's pods have no controller, and would stall the drains of an upgrade.
    lab.write_spec(&lab.spec()?.five_nodes().merge(json!({"rollout": {"evictBarePods": true}})))?;
    let applied = lab.apply_command().status()?.success();
    ensure!(applied, "apply failed; the lab is still up, so try `cargo lab exec cp1 -- journalctl`");
    lab.fetch_kubeconfig()?;

    println!("==> kubectl get nodes\n{}", lab.kubectl(&["get", "nodes"])?);

    println!("==> A pod on w2 fetches http://page from a pod on w1");
    lab.deploy_page()?;
    println!("{}", lab.fetch_page()?);

    println!(
        "
The cluster is up, and its spec is {spec}. Try:

  cargo lab exec hub -- towline status
  cargo lab exec hub -- kubectl get pods --all-namespaces
  cargo lab exec w1 -- journalctl -u kubelet
  cargo lab off cp1 && cargo lab up cp1

Upgrade it:

  cargo lab exec hub -- sed -i 's/^  version: {KUBERNETES}/  version: {KUBERNETES_NEXT}/' cluster.yaml
  cargo lab exec hub -- towline apply -f cluster.yaml

Remove it with `cargo lab down`.",
        spec = paths::hub().join("cluster.yaml").display()
    );
    Ok(())
}
