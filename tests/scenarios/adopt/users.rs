//! Those who used the cluster before Towline came: its pods, a client that writes, and the holder of a token.

use anyhow::{Result, ensure};
use towline_lab::{
    Lab,
    kubeadm::{Adoptable, Layout},
    wait_for,
};
use towline_scenarios::{
    PATIENCE,
    cluster::Cluster,
    load::{Callers, Writer},
};

const CONTAINERS: &str = r#"jsonpath={range .items[*]}{.metadata.name} {.status.podIP} {.status.containerStatuses[*]['containerID','restartCount','ready']}{"\n"}{end}"#;
const NODES: &str = r#"jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.spec.podCIDR} {.metadata.labels.disk} {.spec.taints[*].key}{"\n"}{end}"#;

pub struct Users {
    /// It goes through the load balancer, with kubeadm's own kubeconfig.
    writer: Writer,
    callers: Callers,
    token: String,
    view: String,
}

impl Users {
    pub fn of(layout: Layout) -> Result<(Cluster, Self)> {
        let lab = Lab::fresh()?;
        let Adoptable { hosts, api } = Adoptable::build(&lab, layout).inspect_err(|_| lab.print_logs())?;
        lab.kubectl(&["create", "secret", "generic", "old", "--from-literal=word=before"])?;
        let (callers, token) = (Callers::start(&lab)?, lab.kubectl(&["create", "token", "default"])?);
        let users = Self { writer: Writer::start_towards(lab.host("lb")?, api)?, callers, token, view: view(&lab)? };
        let spec = lab.spec()?;
        Ok((Cluster::of(lab, hosts, spec), users))
    }

    /// No call failed, no container restarted, and every Node is the one that it was.
    pub fn noticed_nothing(&mut self, lab: &Lab) -> Result<()> {
        self.callers.are_unharmed(lab)?;
        let now = view(lab)?;
        ensure!(now == self.view, "there was:\n{}\nand there is:\n{now}", self.view);
        self.lost_nothing(lab)
    }

    /// No write failed or is gone, and the old Secret and the old token work.
    pub fn lost_nothing(&mut self, lab: &Lab) -> Result<()> {
        self.writer.is_unharmed(lab)?;
        eprintln!("{} writes, none failed", self.writer.acknowledged().len());
        assert_eq!(lab.kubectl(&["get", "secret", "old", "--output=jsonpath={.data.word}"])?, "YmVmb3Jl");
        lab.hub().sh(&format!(
            "cp $KUBECONFIG token.conf; export KUBECONFIG=token.conf; kubectl config set-credentials holder --token={}
             kubectl --user=holder auth whoami | grep system:serviceaccount:default:default",
            self.token
        ))?;
        Ok(())
    }
}

fn view(lab: &Lab) -> Result<String> {
    let get = |words: &[&str]| wait_for("the API", PATIENCE, || lab.kubectl(&[&["get"], words].concat()));
    let dns = get(&["pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns", "-o", CONTAINERS])?;
    Ok([get(&["pods", "-o", CONTAINERS])?, dns, get(&["nodes", "-o", NODES])?].join("\n"))
}
