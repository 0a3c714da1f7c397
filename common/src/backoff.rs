//! Delays between retries. Every one is jittered, so that a fleet never retries in step.

use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn up_to(longest: Duration) -> Self {
        Self { next: Duration::from_millis(100), longest }
    }

    pub fn delay(&mut self) -> Duration {
        let delay = jitter(self.next);
        self.next = self.longest.min(self.next * 2);
        delay
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }
}

/// Between half of `period` and all of it.
pub fn jitter(period: Duration) -> Duration {
    period.mul_f64(0.5 + fastrand::f64() / 2.0)
}
