//! Holds each node to its share of the controller, however many connections it opens.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tonic::Code;
use towline_common::lock;
use towline_proto::Digest;

use crate::refusal::refuse;

/// What each call or message costs: 200 a second.
const COST: Duration = Duration::from_millis(5);

/// How far a node may run ahead of that: 400 at once, several times what an install makes.
const BURST: Duration = Duration::from_secs(2);

/// Beyond this, a call is refused, so that no queue grows.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// By key: when all that the node has asked for so far will have been paid off.
#[derive(Default)]
pub struct Pace(Mutex<HashMap<Digest, Instant>>);

impl Pace {
    pub async fn admit(&self, key: Digest) -> Result<()> {
        let wait = self.charge(key, Instant::now());
        let wait =
            wait.ok_or_else(|| refuse(Code::ResourceExhausted, "this node makes more than 200 calls a second"))?;
        if !wait.is_zero() {
            sleep(wait).await;
        }
        Ok(())
    }

    fn charge(&self, key: Digest, now: Instant) -> Option<Duration> {
        let mut debts = lock(&self.0);
        if debts.len() == debts.capacity() {
            debts.retain(|_, paid| *paid > now);
        }
        let paid = debts.entry(key).or_insert(now);
        let wait = paid.saturating_duration_since(now + BURST);
        (wait <= LONGEST_WAIT).then(|| *paid = now.max(*paid) + COST).map(|()| wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_slowed_then_refused_and_costs_no_other_node_anything() {
        let (pace, now, loud) = (Pace::default(), Instant::now(), Digest::of("loud"));
        let waits: Vec<_> = (0..1000).map(|_| pace.charge(loud, now)).collect();
        assert_eq!([waits[400], waits[600], waits[900]], [Some(Duration::ZERO), Some(Duration::from_secs(1)), None]);
        for quiet in 0..100 {
            assert_eq!(pace.charge(Digest::of([quiet]), now), Some(Duration::ZERO));
        }
        assert_eq!(pace.charge(loud, now), None);
        assert_eq!(pace.charge(loud, now + Duration::from_secs(3)), Some(Duration::ZERO));
    }
}
