//! Times Towline against the alternatives. Each benchmark ends with one line of JSON that holds its figures.

mod compare;
mod fleet;
mod idle;
mod import;
mod install;
mod join;
mod peers;
mod transfer;
mod upgrade;

use std::{num::NonZeroUsize, process::ExitCode};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::compare::{Schedule, Side};

/// Times Towline against the alternatives, on lab hosts.
#[derive(Parser)]
struct Options {
    /// Without it, every benchmark runs
    name: Option<Benchmark>,
    /// Runs of each side [default: 3 for install, join and import, 1 for upgrade and transfer]
    #[arg(long)]
    runs: Option<NonZeroUsize>,
    /// Run only one side of install, join or upgrade
    #[arg(long)]
    only: Option<Side>,
    /// Agents in peers
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u8).range(2..=150))]
    agents: u8,
    /// The file's size [default: 100 for peers, 2000 for transfer]
    #[arg(long, value_parser = clap::value_parser!(u64).range(2..=4000))]
    megabytes: Option<u64>,
    /// The rate of every link in peers, in Mbit/s
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..))]
    rate: u64,
    /// In each of fleet's two large clusters
    #[arg(long, default_value_t = 5000)]
    nodes: u32,
    /// Plans that fleet publishes to see how the store grows
    #[arg(long, default_value_t = 200)]
    plans: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Install,
    Join,
    Upgrade,
    Peers,
    Transfer,
    Import,
    Fleet,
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
            Benchmark::Join => join::run(schedule(3))?,
            Benchmark::Upgrade => upgrade::run(schedule(1))?,
            Benchmark::Peers => peers::run(peers::Size {
                agents: options.agents.into(),
                megabytes: options.megabytes.unwrap_or(100),
                megabits: options.rate,
            })?,
            Benchmark::Fleet => {
                fleet::run(options.nodes, options.plans)?;
                continue;
            }
            Benchmark::Import => import::run(schedule(3).runs)?,
            Benchmark::Transfer => transfer::run(options.megabytes.unwrap_or(2000), schedule(1).runs)?,
        };
        println!("{figures}");
    }
    Ok(())
}
