//! Kubeconfigs by role, and the one for emergencies. API servers restart all along, so every question is repeated.

use anyhow::{Result, ensure};
use towline_lab::{Host, Run, paths, wait_for};
use towline_plan::view::{ExpiryKind, ExpiryState};
use towline_scenarios::{PATIENCE, cluster::Cluster, shows};

use crate::lifetimes::list;

const EMERGENCY: &str = "/etc/kubernetes/emergency.conf";

/// A kubeconfig on a host.
struct User {
    host: Host,
    path: String,
}

impl User {
    fn new(cluster: &Cluster, name: &str, kubeconfig: &str) -> Result<Self> {
        let (host, path) = (cluster.lab.host("w1")?, format!("/root/{name}.conf"));
        host.write(&path, kubeconfig)?;
        Ok(Self { host, path })
    }

    fn issue(cluster: &Cluster, name: &str, role: &str) -> Result<Self> {
        Self::new(cluster, name, &cluster.towline(&format!("kubeconfig --role {role} --ttl 1h"))?)
    }

    fn comes_to(&self, answer: &str, action: &str) -> Result<()> {
        wait_for(&format!("the answer {answer} to whether {} can {action}", self.path), PATIENCE, || {
            let mut kubectl = self.host.command("kubectl");
            let outcome =
                kubectl.args(["--kubeconfig", &self.path, "auth", "can-i"]).args(action.split(' ')).outcome("")?;
            ensure!(outcome.stdout.split_whitespace().next() == Some(answer), "{outcome:?}");
            Ok(())
        })
    }
}

pub fn each_role_has_its_rights(cluster: &Cluster) -> Result<()> {
    let roles = [("view", "list pods", "get secrets"), ("edit", "create pods", "create rolebindings")];
    for (role, allowed, refused) in roles {
        let user = User::issue(cluster, role, role)?;
        user.comes_to("yes", allowed)?;
        user.comes_to("no", refused)?;
    }
    User::issue(cluster, "admin", "admin")?.comes_to("yes", "delete nodes")
}

pub fn a_revocation_ends_one_roles_kubeconfigs(cluster: &Cluster) -> Result<()> {
    let (editor, viewer) = (User::issue(cluster, "editor", "edit")?, User::issue(cluster, "viewer", "view")?);
    editor.comes_to("yes", "list pods")?;
    shows(&cluster.towline("kubeconfig revoke --role edit")?, &["issued so far for edit is revoked"])?;
    editor.comes_to("no", "list pods")?;
    viewer.comes_to("yes", "list pods")?;
    User::issue(cluster, "successor", "edit")?.comes_to("yes", "create pods")?;
    for entry in list(cluster, "")?.entries.iter().filter(|it| it.kind == ExpiryKind::Kubeconfig) {
        let is_revoked = entry.name == "edit" && entry.generation == Some(1);
        ensure!((entry.state == ExpiryState::Revoked) == is_revoked, "{entry:?}");
    }
    Ok(())
}

/// By now the certificate that it had at the install has long expired.
pub fn the_emergency_kubeconfig_works_when_no_other_does(cluster: &Cluster) -> Result<()> {
    let admin = User::new(cluster, "lab", &std::fs::read_to_string(paths::kubeconfig())?)?;
    cluster.towline("kubeconfig revoke --role admin")?;
    admin.comes_to("no", "list pods")?;
    cluster.lab.stop_controller()?;
    for name in ["cp1", "cp2"] {
        let root = User { host: cluster.lab.host(name)?, path: EMERGENCY.into() };
        root.comes_to("yes", "delete nodes")?;
        let modes =
            root.host.sh(&format!("stat -c %a:%U {EMERGENCY} /etc/kubernetes/pki/kube-apiserver/emergency.key"))?;
        ensure!(modes == "600:root\n600:root", "{modes}");
    }
    admin.host.sh(&format!("test ! -e {EMERGENCY}")).map(drop)
}
