//! Each upgrade restarts exactly what its preview said, so no step was granted twice.

use anyhow::{Context, Result, ensure};
use towline_lab::{
    KUBERNETES_NEXT,
    hub::{
        self,
        daemon::{Daemon, Signal},
    },
    paths, wait_for, wait_until,
};
use towline_plan::{Version, advance::Phase, view::RolloutPhase};
use towline_scenarios::{
    IDENTITY, PATIENCE,
    cluster::Cluster,
    restarts::{Restarts, previewed},
    shows, wait_for_agents,
};

use crate::etcd;

/// The first has the lab's usual address and data directory.
const CONTROLLERS: [(&str, u16); 3] = [("controller", 7443), ("second", 7453), ("third", 7463)];

fn start(cluster: &Cluster, (name, port): (&str, u16)) -> Result<()> {
    let all = CONTROLLERS.map(|(_, port)| format!("{}:{port}", hub::ADDRESS)).join(",");
    let data = if port == CONTROLLERS[0].1 { paths::controller_data() } else { paths::hub().join(name) };
    let mut serve = cluster.lab.hub().command("towline");
    serve.args(["serve", "--listen", &format!("{}:{port}", hub::ADDRESS), "--advertise", &all, "--data-dir"]).arg(data);
    serve.args(etcd::options().split_whitespace());
    Daemon(name).start(serve, |printed| printed.contains("listening") || printed.contains("standing by"))
}

fn leader() -> Result<(&'static str, u16)> {
    wait_for("a leader", PATIENCE, || {
        CONTROLLERS.into_iter().find(|(_, port)| hub::listens(*port)).context("none listens")
    })
}

pub fn one_command_moves_the_store_and_restarts_nothing(cluster: &Cluster) -> Result<()> {
    let (restarts, data) = (Restarts::from_now(cluster)?, format!("--data-dir {}", paths::controller_data().display()));
    let migrate = format!("migrate {data} {}", etcd::options());
    shows(&cluster.towline_fails(&migrate)?, &["stop the controller first"])?;
    cluster.lab.stop_controller()?;
    shows(&cluster.towline_fails(&format!("serve --advertise x {data} {}", etcd::options()))?, &["towline migrate"])?;
    cluster.towline(&migrate)?;
    shows(&cluster.towline_fails(&format!("serve {data}"))?, &["has moved to etcd"])?;

    CONTROLLERS.into_iter().try_for_each(|controller| start(cluster, controller))?;
    wait_for_agents(&cluster.lab)?;
    for host in &cluster.hosts {
        wait_for("the agent to learn of the others", PATIENCE, || host.run(&["grep", "-q", ":7463", IDENTITY]))?;
    }
    shows(&cluster.towline("history --credentials third/admin.json")?, &["install Kubernetes"])?;
    restarts.are(cluster, &[])
}

pub fn standbys_follow_a_rotation_of_the_ca(cluster: &Cluster) -> Result<()> {
    cluster.towline("certs rotate towline-ca --yes --credentials third/admin.json")?;
    wait_for("the other standby's credentials", PATIENCE, || {
        cluster.towline("status --credentials second/admin.json")
    })?;
    wait_for_agents(&cluster.lab)
}

pub fn an_upgrade_outlasts_its_leaders_death(cluster: &mut Cluster) -> Result<()> {
    let dead = upgrade(cluster, Version::new(1, 34, 0), Signal::SIGKILL, |_| Ok(()))?;
    start(cluster, dead)
}

pub fn a_leader_that_wakes_from_a_freeze_steps_down(cluster: &mut Cluster) -> Result<()> {
    let wake = |frozen: &Daemon| {
        frozen.signal(Signal::SIGCONT)?;
        wait_until("the old leader to stop", PATIENCE, || Ok(frozen.pid().is_none()))?;
        shows(&frozen.log(), &["another controller"])
    };
    upgrade(cluster, KUBERNETES_NEXT, Signal::SIGSTOP, wake).map(drop)
}

/// Signals the leader while a node holds a grant, and calls `then` once another leads. Returns the old leader.
fn upgrade(
    cluster: &mut Cluster,
    version: Version,
    signal: Signal,
    then: impl FnOnce(&Daemon) -> Result<()>,
) -> Result<(&'static str, u16)> {
    let spec = cluster.spec().kubernetes(version);
    let (preview, restarts, old) = (cluster.preview(&spec)?, Restarts::from_now(cluster)?, leader()?);
    cluster.apply(&spec, "--allow one-way --detach")?;
    cluster.wait("a node to change", |status| status.nodes.iter().any(|it| it.turn == Some(Phase::Change)))?;
    Daemon(old.0).signal(signal)?;
    let has_successor = || Ok(CONTROLLERS.iter().any(|&it| it != old && hub::listens(it.1)));
    wait_until("another controller to lead", PATIENCE, has_successor)?;
    let phase = wait_for("the new leader to answer", PATIENCE, || cluster.status())?.phase;
    ensure!(phase == RolloutPhase::Running, "the upgrade was {phase:?} when the new leader took over");
    then(&Daemon(old.0))?;

    cluster.comes_to(RolloutPhase::Complete)?;
    cluster.runs(&["kube-apiserver", "kubelet"], version)?;
    assert_eq!(restarts.counts(cluster)?, previewed(&preview), "restarts seen and previewed");
    Ok(old)
}
