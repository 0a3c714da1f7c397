//! The table of peers. It grows with the fleet and every node needs it, so nodes are told its digest, no faster than
//! the fleet can ask, and are sent only what they lack.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use futures_util::{Stream, stream};
use prost::{Message, bytes::Bytes};
use tokio::{sync::watch, time::sleep};
use towline_proto::{Digest, Notice, Peers, PeersChange};

/// An agent whose table is older than this many changes is sent the whole.
const CHANGES_KEPT: usize = 256;

/// Between two notices to a node, for each pod range. The whole fleet then hears at most a thousand a second.
const PACE: Duration = Duration::from_millis(1);

/// Empty while the controller has no table that it can vouch for.
#[derive(Default)]
pub struct PeerTable(watch::Sender<Option<Table>>);

struct Table {
    peers: Peers,
    encoded: Bytes,
    digest: Digest,
    certificate_life: Duration,
    /// Newest first: an earlier table, and the ranges in which the next differed from it.
    earlier: VecDeque<(Digest, BTreeSet<String>)>,
}

impl PeerTable {
    pub fn withdraw(&self) {
        self.0.send_replace(None);
    }

    pub fn publish(&self, peers: Peers, certificate_life: Duration) {
        self.0.send_if_modified(|table| {
            if table.as_ref().is_some_and(|it| it.peers == peers && it.certificate_life == certificate_life) {
                return false;
            }
            let earlier = table.take().map(|mut old| {
                old.earlier.truncate(CHANGES_KEPT - 1);
                old.earlier.push_front((old.digest, peers.differences(&old.peers).cloned().collect()));
                old.earlier
            });
            let encoded = Bytes::from(peers.encode_to_vec());
            let digest = Digest::of(&encoded);
            *table = Some(Table { peers, encoded, digest, certificate_life, earlier: earlier.unwrap_or_default() });
            true
        });
    }

    /// What leads from the table with this digest to the present one.
    pub fn change_from(&self, held: Option<Digest>) -> Option<PeersChange> {
        let table = self.0.borrow();
        let Table { peers, encoded, digest, earlier, .. } = table.as_ref()?;
        let behind = earlier.iter().position(|(it, _)| Some(*it) == held).map(|index| index + 1);
        Some(match behind.or((held == Some(*digest)).then_some(0)) {
            Some(behind) => {
                peers.change(*digest, earlier.iter().take(behind).flat_map(|it| it.1.iter()).collect::<BTreeSet<_>>())
            }
            None => {
                PeersChange { digest: (*digest).into(), table: encoded.clone(), whole: true, removed_ranges: vec![] }
            }
        })
    }

    /// For one session. The first comes at once.
    pub fn notices(&self) -> impl Stream<Item = Notice> + use<> {
        let mut tables = self.0.subscribe();
        tables.mark_changed();
        stream::unfold((tables, Duration::ZERO), |(mut tables, pause)| async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            loop {
                tables.changed().await.ok()?;
                let next = tables.borrow_and_update().as_ref().map(|it| {
                    let notice = Notice { peers: it.digest.into(), certificate_life: it.certificate_life.as_secs() };
                    (notice, PACE * it.peers.pod_ranges.len() as u32)
                });
                if let Some((notice, pause)) = next {
                    return Some((notice, (tables, pause)));
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each version has one range more, and has lost an old one now and then.
    fn version(number: usize) -> Peers {
        let pod_ranges = (number / 3..number).map(|it| (format!("range{it}"), format!("node{it}"))).collect();
        Peers { pod_ranges, ..Peers::default() }
    }

    #[test]
    fn an_agent_gets_what_it_lacks_and_the_whole_only_when_far_behind() {
        let (table, latest) = (PeerTable::default(), CHANGES_KEPT + 10);
        (0..=latest).for_each(|number| table.publish(version(number), Duration::ZERO));
        for number in 0..=latest {
            let held = version(number).encode_to_vec();
            let change = table.change_from(Some(Digest::of(&held))).unwrap();
            assert_eq!(change.whole, latest - number > CHANGES_KEPT);
            assert_eq!(change.applied_to(&held), Some(version(latest).encode_to_vec()));
        }
        table.withdraw();
        assert_eq!(table.change_from(None), None);
    }
}
