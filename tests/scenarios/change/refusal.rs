//! Changes that are refused before anything moves. Each refusal says what would work.

use anyhow::{Context, Result};
use serde_json::json;
use towline_lab::{KUBERNETES, KUBERNETES_NEXT, Spec};
use towline_plan::catalogue::Product;
use towline_scenarios::{cluster::Cluster, shows};

pub fn a_skipped_minor_is_refused_with_the_valid_path(cluster: &Cluster) -> Result<()> {
    let too_new = Product::KubeApiserver.versions().into_iter().find(|it| it.minor == KUBERNETES.minor + 2);
    let too_new = too_new.context("the catalogue has no release that is two minors ahead")?;
    let printed = refused(cluster, &cluster.spec().kubernetes(too_new), "--allow one-way")?;
    let (first, then) = (format!("fix: apply 1.{}.", KUBERNETES_NEXT.minor), format!(", then {too_new}"));
    shows(&printed, &["cluster.yaml:", "Kubernetes cannot skip a minor release", &first, &then])?;
    Ok(())
}

pub fn a_changed_subnet_is_refused(cluster: &Cluster) -> Result<()> {
    let spec = cluster.spec().merge(json!({"network": {"serviceSubnet": "10.112.0.0/16"}}));
    let printed = refused(cluster, &spec, "")?;
    shows(&printed, &["serviceSubnet", "a running cluster cannot go from", "fix: keep 10.96.0.0/"])?;
    Ok(())
}

pub fn a_one_way_step_needs_allowing(cluster: &Cluster) -> Result<()> {
    let printed = refused(cluster, &cluster.spec().kubernetes(KUBERNETES_NEXT), "")?;
    shows(&printed, &["ONE-WAY", "cannot be rolled back", "fix: pass --allow one-way"])?;
    Ok(())
}

/// What `apply` says of a spec that it must not publish.
pub fn refused(cluster: &Cluster, spec: &Spec, flags: &str) -> Result<String> {
    let before = cluster.towline("history")?;
    let printed = cluster.apply_fails(spec, flags)?;
    shows(&printed, &["nothing was changed"])?;
    assert_eq!(cluster.towline("history")?, before, "a plan was published in spite of:\n{printed}");
    Ok(printed)
}
