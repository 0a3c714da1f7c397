//! `cargo lab`.

mod demo;

use std::{
    env,
    io::{IsTerminal, stdin, stdout},
    os::unix::process::CommandExt,
    process::ExitCode,
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use towline_lab::{
    Host, Lab, Mirror, become_root,
    cache::{self, images},
    hub::{self, daemon::Daemon},
    paths,
};

/// Real systemd hosts on this machine, in a network with no uplink.
#[derive(Parser)]
#[command(bin_name = "cargo lab")]
enum Action {
    /// Install the packages that the lab lacks, and fill its caches
    Setup,
    /// Replace any lab with a five-node cluster, and leave it up
    Demo,
    /// Boot hosts, new or powered off
    Up {
        #[arg(required = true)]
        hosts: Vec<String>,
    },
    /// Run a command on a host, or on `hub`, where towline and kubectl are set up
    Exec {
        host: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Cut a host's power, and keep its disk
    Off { host: String },
    /// Remove the lab, and keep its caches
    Down,
    #[command(hide = true)]
    Mirror,
}

fn main() -> ExitCode {
    match run(Action::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(action: Action) -> Result<()> {
    become_root()?;
    match action {
        Action::Setup => setup(),
        Action::Demo => {
            Lab::down()?;
            demo::run(&lasting_lab()?)
        }
        Action::Up { hosts } => {
            let names: Vec<_> = hosts.iter().map(String::as_str).collect();
            for host in lasting_lab()?.boot(&names)? {
                println!("{} is up at {}", host.name, host.address);
            }
            Ok(())
        }
        Action::Exec { host, command } => exec(&Host::find(&host)?, &command),
        Action::Off { host } => Host::find(&host)?.power_off(),
        Action::Down => Lab::down(),
        Action::Mirror => {
            let _mirror = Mirror::start()?;
            loop {
                thread::park();
            }
        }
    }
}

fn setup() -> Result<()> {
    let parts = cache::fill()?;
    images::ensure_kubeadm(&parts)?;
    if images::extension_program().is_some() {
        images::build_extension(&parts)?;
    }
    eprintln!("lab: ready");
    Ok(())
}

/// A lab that outlives this process needs a mirror that does too.
fn lasting_lab() -> Result<Lab> {
    let lab = Lab::lasting()?;
    let mut mirror = lab.hub().command(&env::current_exe()?.to_string_lossy());
    mirror.arg("mirror").env(paths::STATE_VARIABLE, paths::state());
    mirror.env(paths::CACHE_VARIABLE, paths::cache());
    Daemon("mirror").start(mirror, |_| hub::listens(Mirror::PORT))?;
    Ok(lab)
}

/// Takes no lock, so that it works while a test runs.
fn exec(host: &Host, words: &[String]) -> Result<()> {
    let (program, arguments) = words.split_first().context("no command to run")?;
    ensure!(host.is_on(), "{0} is off; boot it with `cargo lab up {0}`", host.name);
    let mut command = if stdin().is_terminal() && stdout().is_terminal() {
        host.terminal_command(program)
    } else {
        host.command(program)
    };
    Err(command.args(arguments).exec()).context("entering the host")
}
