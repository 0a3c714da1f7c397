//! Where the lab keeps things.

use std::{
    env,
    path::{Path, PathBuf},
};

pub const STATE_VARIABLE: &str = "TOWLINE_LAB_STATE";
pub const CACHE_VARIABLE: &str = "TOWLINE_LAB_CACHE";

fn directory(variable: &str, default: &str) -> PathBuf {
    let chosen = env::var_os(variable).and_then(|path| std::path::absolute(path).ok());
    chosen.unwrap_or_else(|| default.into())
}

/// What lasts only as long as one lab.
pub fn state() -> PathBuf {
    directory(STATE_VARIABLE, "/var/tmp/towline-lab")
}

/// What is slow to make, and the same for every lab.
pub fn cache() -> PathBuf {
    directory(CACHE_VARIABLE, "/var/cache/towline-lab")
}

/// One directory for each host's disk.
pub fn hosts() -> PathBuf {
    state().join("hosts")
}

/// The hub's working directory: cluster.yaml, the controller's data and the services' logs.
pub fn hub() -> PathBuf {
    state().join("hub")
}

/// Appears on every host, read-only, as /share.
pub fn share() -> PathBuf {
    state().join("share")
}

pub fn kubeconfig() -> PathBuf {
    share().join("kubeconfig")
}

pub fn controller_data() -> PathBuf {
    hub().join("controller")
}

/// Where `make packages` leaves its files.
pub fn dist() -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).unwrap_or(manifest).join("dist")
}

pub(crate) fn on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}
