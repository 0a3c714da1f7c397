//! Shows where the time goes.

use std::time::Instant;

use anyhow::{Context, Result};

pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        println!("    from       to     took");
        Self(Instant::now())
    }

    pub fn seconds(&self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    /// Prints a line when the step ends. Steps may overlap.
    pub fn step<T>(&self, what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let from = self.seconds();
        let result = work().with_context(|| what.to_owned())?;
        let to = self.seconds();
        println!("{from:7.1}s {to:7.1}s {:7.1}s  {what}", to - from);
        Ok(result)
    }

    /// Prints a program's own account of the step before.
    pub fn detail(&self, lines: &str) {
        lines.lines().for_each(|line| println!("{:30}{line}", ""));
    }
}
