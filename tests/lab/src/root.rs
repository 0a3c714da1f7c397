//! Namespaces, mounts and runc need root; compiling does not.

use std::{env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin";
const PROXIES: &str = "http_proxy,https_proxy,no_proxy,HTTP_PROXY,HTTPS_PROXY,NO_PROXY";

/// Returns if this process is root, and otherwise starts the same program again under sudo.
pub fn become_root() -> Result<()> {
    if nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    eprintln!("lab: hosts need root, so this runs under sudo");
    let mut sudo = Command::new("sudo");
    // sudo resets PATH, where micromamba may be, and drops the lab's own variables.
    sudo.args([&format!("--preserve-env={PROXIES}"), "env"]);
    sudo.arg(format!("PATH={}:{SYSTEM_PATH}", env::var("PATH").unwrap_or_default()));
    for (name, value) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"TOWLINE_LAB_") {
            sudo.arg([name, value].join("=".as_ref()));
        }
    }
    let error = sudo.arg(env::current_exe()?).args(env::args_os().skip(1)).exec();
    Err(error).context("starting sudo; install it, or run this as root")
}
