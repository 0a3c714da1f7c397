//! The steps of docs/adopt.md.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_lab::{Host, KUBERNETES_NEXT, PAGE, in_parallel, wait_for};
use towline_plan::view::RolloutPhase;
use towline_scenarios::{
    ETCDCTL,
    cluster::{self, Cluster},
    shows,
};

use crate::users::Users;

const COMPONENTS: &str = "etcd kube-apiserver kube-controller-manager kube-scheduler containerd kubelet kube-proxy";

/// The command line of each component that runs on the host.
fn commands(host: &Host) -> Result<Vec<String>> {
    // The kernel keeps 15 characters of a process's name.
    let names: Vec<_> = COMPONENTS.split(' ').map(|it| format!("{it:.15}")).collect();
    let mut found: Vec<_> =
        host.run(&["ps", "-ww", "-o", "args=", "-C", &names.join(",")])?.lines().map(String::from).collect();
    found.sort();
    Ok(found)
}

fn is_towlines(command: &str) -> bool {
    command.starts_with("/opt/towline/")
}

pub fn observing_changes_nothing(cluster: &mut Cluster, users: &mut Users) -> Result<()> {
    let files =
        |host: &Host| host.sh("find /etc/kubernetes /etc/containerd /var/lib/kubelet/*.* -type f -exec md5sum {} +");
    let (lab, before) = (&cluster.lab, in_parallel(&cluster.hosts, files)?);
    lab.start_controller()?;
    lab.enrol(&cluster.hosts)?;
    cluster.wait("every agent to connect", |status| status.nodes.iter().all(|it| it.connected))?;
    let spec = lab.derived_spec()?;
    assert_eq!(spec.0["nodes"]["w1"]["labels"], json!({"disk": "fast"}));

    lab.write_spec(&spec.clone().merge(json!({"network": {"serviceSubnet": "10.112.0.0/16"}})))?;
    let refusal = cluster.towline_fails("adopt -f cluster.yaml --yes")?;
    shows(&refusal, &["refused", "network.serviceSubnet", "nothing was changed"])?;
    lab.write_spec(&spec)?;
    shows(&lab.hub().sh("towline adopt -f cluster.yaml --dry-run 2>&1")?, &["The spec says what runs"])?;

    assert_eq!(in_parallel(&cluster.hosts, files)?, before);
    users.noticed_nothing(lab)?;
    cluster.expect(spec);
    Ok(())
}

/// By then cp1's etcd and control plane have been converted, and all of w1.
pub fn nodes_that_are_handed_back_halfway_work_as_before(cluster: &mut Cluster, users: &mut Users) -> Result<()> {
    let hosts = [cluster.lab.host("cp1")?, cluster.lab.host("w1")?];
    let originals = in_parallel(&hosts, commands)?;
    cluster.towline("adopt -f cluster.yaml --yes --detach")?;
    wait_for("w1 to be converted", cluster::PATIENCE, || hosts[1].sh("systemctl is-active kube-proxy"))
        .map_err(|error| error.context(cluster.describe()))?;
    cluster.towline("rollout pause")?;
    cluster.comes_to(RolloutPhase::Paused)?;
    let [cp1, w1] = [commands(&hosts[0])?, commands(&hosts[1])?];
    ensure!(
        cp1.iter().filter(|it| is_towlines(it)).count() == 4 && w1.iter().all(|it| is_towlines(it)),
        "{cp1:#?} {w1:#?}"
    );

    cluster.towline("adopt --hand-back cp1 w1 --yes --timeout 5m")?;
    assert_eq!(in_parallel(&hosts, commands)?, originals);
    cluster.lab.deploy_page()?;
    assert_eq!(cluster.lab.fetch_page()?, PAGE);
    cluster.kubectl("delete pod/page pod/client service/page")?;
    users.noticed_nothing(&cluster.lab)
}

pub fn the_rest_is_converted_and_nobody_notices(cluster: &mut Cluster, users: &mut Users, how: &str) -> Result<()> {
    cluster.towline(&format!("adopt {how} --yes --timeout 8m"))?;
    for (host, commands) in cluster.hosts.iter().zip(in_parallel(&cluster.hosts, commands)?) {
        let count = if host.name.starts_with("cp") { 7 } else { 3 };
        ensure!(
            commands.len() == count && commands.iter().all(|it| is_towlines(it)),
            "{} runs {commands:#?}",
            host.name
        );
    }
    let members = cluster.lab.host("cp1")?.sh(&format!("{ETCDCTL} member list"))?;
    ensure!(members.lines().filter(|it| it.contains("started")).count() == 3, "{members}");
    shows(&cluster.towline("etcd snapshots")?, &["before-plan-"])?;
    shows(&cluster.plan(&cluster.spec(), "")?, &["nothing to change"])?;
    users.noticed_nothing(&cluster.lab)
}

pub fn it_goes_up_a_minor(cluster: &mut Cluster, users: &mut Users) -> Result<()> {
    cluster.apply(&cluster.spec().kubernetes(KUBERNETES_NEXT), "--allow one-way")?;
    cluster.runs(&COMPONENTS.split(' ').filter(|it| it.starts_with("kube")).collect::<Vec<_>>(), KUBERNETES_NEXT)?;
    users.lost_nothing(&cluster.lab)?;
    cluster.lab.deploy_page()?;
    assert_eq!(cluster.lab.fetch_page()?, PAGE);
    Ok(())
}
