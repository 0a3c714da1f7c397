//! Runs the two sides in turn, each on five bare hosts, and compares their medians.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};
use towline_lab::{FIVE_HOSTS, Host, Lab, cache::images};

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Side {
    Towline,
    Kubeadm,
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub runs: usize,
    pub only: Option<Side>,
}

/// `measure` returns the seconds that one run took.
pub fn compare(
    name: &str,
    Schedule { runs, only }: Schedule,
    mut measure: impl FnMut(Side, &Lab, &[Host]) -> Result<f64>,
) -> Result<Value> {
    let (mut towline, mut kubeadm) = (Vec::new(), Vec::new());
    for run in 1..=runs {
        for (side, times) in [(Side::Towline, &mut towline), (Side::Kubeadm, &mut kubeadm)] {
            if only.is_some_and(|only| only != side) {
                continue;
            }
            println!("\n{name}: {side:?}, run {run} of {runs}");
            let lab = fresh_lab(side)?;
            let hosts = lab.boot(&FIVE_HOSTS)?;
            // The last run's unwritten pages would slow this one's first fsync.
            lab.hub().run(&["sync"])?;
            times.push(round(measure(side, &lab, &hosts).inspect_err(|_| lab.print_logs())?));
        }
    }
    Ok(figures(name, &towline, &kubeadm))
}

/// An empty lab, with what a side installs from at hand.
pub fn fresh_lab(side: Side) -> Result<Lab> {
    let lab = Lab::fresh()?;
    match side {
        Side::Towline => lab.unpack_packages()?,
        Side::Kubeadm => images::ensure_kubeadm(&lab.parts)?,
    }
    Ok(lab)
}

pub fn figures(name: &str, towline: &[f64], kubeadm: &[f64]) -> Value {
    let (ours, theirs) = (median(towline), median(kubeadm));
    json!({
        "benchmark": name,
        "towline_seconds": ours,
        "towline_runs": towline,
        "kubeadm_seconds": theirs,
        "kubeadm_runs": kubeadm,
        "speedup": theirs.zip(ours).map(|(theirs, ours)| round(theirs / ours)),
    })
}

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (low, high) = (sorted.get(sorted.len().checked_sub(1)? / 2)?, sorted.get(sorted.len() / 2)?);
    Some(round((low + high) / 2.0))
}

pub fn round(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_the_mean_of_two() {
        let medians = [&[][..], &[9.0, 1.0, 2.0], &[4.0, 1.0]].map(median);
        assert_eq!(medians, [None, Some(2.0), Some(2.5)]);
    }
}
