//! Going back to an earlier plan, and the one-way steps that forbid it.

use anyhow::{Context, Result};
use towline_lab::{KUBERNETES, KUBERNETES_NEXT};
use towline_plan::{advance::Outcome, view::HistoryEntry};
use towline_scenarios::{cluster::Cluster, shows};

use crate::upgrade::KUBERNETES_STEPS;

pub fn a_minor_upgrade_is_rolled_back_before_its_one_way_step(cluster: &mut Cluster) -> Result<()> {
    let old = cluster.spec();
    let printed = cluster.apply(&old.clone().kubernetes(KUBERNETES_NEXT), "--allow one-way --pause-before-one-way")?;
    shows(&printed, &["Paused before plan", "which is one-way"])?;
    cluster.runs(&["kube-apiserver", "kube-controller-manager", "kube-scheduler"], KUBERNETES_NEXT)?;
    cluster.runs(&["kubelet", "kube-proxy"], KUBERNETES)?;

    shows(&cluster.towline("rollback --yes --timeout 5m")?, &["rollback to plan", "is complete"])?;
    cluster.runs(&KUBERNETES_STEPS, KUBERNETES)?;
    shows(&cluster.kubectl("get --raw /version")?, &[&format!("v{KUBERNETES}")])?;
    shows(&cluster.apply(&old, "")?, &["nothing to change"])?;
    Ok(())
}

/// Follows a minor upgrade of Kubernetes.
pub fn a_rollback_across_a_one_way_step_is_refused(cluster: &Cluster) -> Result<()> {
    let before = history(cluster)?;
    let step = before.iter().rfind(|it| it.one_way).with_context(|| format!("no one-way plan in {before:#?}"))?;
    let printed = cluster.towline_fails("rollback --yes --timeout 1m")?;
    let reason = format!("plan {} took a one-way step to 1.34", step.plan);
    shows(&printed, &["Kubernetes cannot go back to 1.33", &reason, "fix: stay on 1.34"])?;
    assert_eq!(history(cluster)?, before, "a plan was published in spite of:\n{printed}");
    Ok(())
}

/// Follows the install, etcd, containerd, the three passes of a minor upgrade, and a patch.
pub fn history_lists_each_plan_and_marks_the_one_way_steps(cluster: &Cluster) -> Result<()> {
    let (plans, shown) = (history(cluster)?, cluster.towline("history")?);
    let those =
        |wanted: fn(&HistoryEntry) -> bool| Vec::from_iter(plans.iter().filter(|it| wanted(it)).map(|it| it.plan));
    assert_eq!(those(|it| it.outcome == Some(Outcome::Completed)), [1, 2, 3, 4, 5, 6, 7], "completed, in:\n{shown}");
    assert_eq!(those(|it| it.one_way), [2, 5], "one-way, in:\n{shown}");
    assert_eq!(those(|it| it.active), [7], "active, in:\n{shown}");
    shows(&shown, &["install Kubernetes 1.33.4", "etcd 3.5.", "containerd 1.7.", "(one-way)", "7*"])?;
    Ok(())
}

fn history(cluster: &Cluster) -> Result<Vec<HistoryEntry>> {
    Ok(serde_json::from_str(&cluster.towline("history -o json")?)?)
}
