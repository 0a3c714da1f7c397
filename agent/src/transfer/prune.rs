//! Keeps downloads and programs within the node's limit, and drops the files of old steps.
//!
//! Whatever the limit, it keeps all that the journal names, what the current and previous plans need, and every
//! program that is running.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use towline_common::cache::{Item, children, surplus};
use towline_proto::{Digest, SealedStep};

use crate::{
    converge::Node,
    resource::artifact::{self, download},
};

/// Must not run beside staging. Returns false if it was not the moment.
pub async fn run(node: &Node) -> Result<bool> {
    let Some(controller) = node.controller.borrow().clone().filter(|_| node.host.hold().is_none()) else {
        return Ok(false);
    };
    let retention = controller.retention().await?;
    let mut digests = node.journal.borrow().digests();
    // An assignment on its way into the journal counts on the step files that it has found.
    if node.offered.borrow().order > node.journal.borrow().assignment.order {
        return Ok(false);
    }
    let mut steps = digests.iter().map(|&digest| node.step(digest)).collect::<Result<Vec<_>>>()?;
    digests.extend(retention.steps.iter().filter_map(|digest| digest.parse::<Digest>().ok()));
    // A step that the node never had has left nothing here.
    steps.extend(digests.iter().filter_map(|&digest| node.step(digest).ok()));
    node.forget_steps_but(&digests)?;
    let host = node.host;
    host.work(move || host.prune(&steps, retention.limit)).await?;
    Ok(true)
}

pub fn prune(blobs: &Path, programs: &Path, steps: &[Arc<SealedStep>], limit: u64) -> Result<()> {
    let mut items = Item::all_in(blobs)?;
    for product in children(programs)?.into_iter().filter(|path| path.is_dir() && !path.is_symlink()) {
        let directories = children(&product)?.into_iter().filter(|path| artifact::is_own(path));
        items.extend(directories.filter_map(|path| Item::at(path).ok()));
    }
    if surplus(&items, limit, |_| false).is_empty() {
        return Ok(());
    }
    let wanted: BTreeSet<Digest> =
        steps.iter().flat_map(|step| step.blobs()).filter_map(|it| it.parse().ok()).collect();
    let mut in_use = running_from();
    for step in steps {
        in_use.extend(step.artifacts().map(|artifact| PathBuf::from(&artifact.directory)));
        in_use.extend(step.files().filter_map(download::of).map(|it| it.directory()));
    }
    let needed = |item: &Item| in_use.contains(&item.path) || item.digest().is_some_and(|it| wanted.contains(&it));
    for Item { path, .. } in surplus(&items, limit, needed) {
        if path.is_dir() { artifact::remove(path) } else { fs::remove_file(path) }?;
        tracing::info!("pruned {}", path.display());
    }
    Ok(())
}

/// The directories that processes were started from. A container's shim outlives many versions of containerd.
fn running_from() -> BTreeSet<PathBuf> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(|process| Some(fs::read_link(process.path().join("exe")).ok()?.parent()?.into())).collect()
}
