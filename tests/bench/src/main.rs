//! Times Towline against kubeadm. Each benchmark ends with one line of JSON that holds its figures.

mod compare;
mod idle;
mod install;
mod kubeadm;
mod stopwatch;
mod upgrade;

use std::{num::NonZeroUsize, process::ExitCode};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::compare::{Schedule, Side};

/// Times Towline against kubeadm, on five lab hosts.
#[derive(Parser)]
struct Options {
    /// Without it, every benchmark runs
    name: Option<Benchmark>,
    /// Runs of each side [default: 3 for install, 1 for upgrade]
    #[arg(long)]
    runs: Option<NonZeroUsize>,
    /// Run only one side
    #[arg(long)]
    only: Option<Side>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Install,
    Upgrade,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    towline_lab::become_root()?;
    let schedule = |usual| Schedule { runs: options.runs.map_or(usual, usize::from), only: options.only };
    let all = Benchmark::value_variants();
    for benchmark in options.name.as_ref().map_or(all, std::slice::from_ref) {
        let figures = match benchmark {
            Benchmark::Install => install::run(schedule(3))?,
            Benchmark::Upgrade => upgrade::run(schedule(1))?,
        };
        println!("{figures}");
    }
    Ok(())
}
