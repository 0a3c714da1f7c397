//! The difference between two tables of peers.

use prost::Message;

use crate::{Digest, Peers, PeersChange};

impl Peers {
    /// The pod ranges on which the two disagree.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let differs = |range: &&String| {
            self.pod_ranges.get(*range) != other.pod_ranges.get(*range)
                || self.ipv6.get(*range) != other.ipv6.get(*range)
        };
        self.pod_ranges.keys().chain(other.pod_ranges.keys()).filter(differs)
    }

    /// What leads to this table, whose digest is given, from one that differs in these ranges at most.
    pub fn change<'a>(&self, digest: Digest, ranges: impl IntoIterator<Item = &'a String>) -> PeersChange {
        let (mut table, mut removed_ranges) =
            (Self { api_servers: self.api_servers.clone(), ..Self::default() }, vec![]);
        for range in ranges {
            match self.pod_ranges.get(range) {
                Some(address) => _ = table.pod_ranges.insert(range.clone(), address.clone()),
                None => removed_ranges.push(range.clone()),
            }
            table.ipv6.extend(self.ipv6.get(range).map(|it| (range.clone(), it.clone())));
        }
        PeersChange { digest: digest.into(), table: table.encode_to_vec().into(), whole: false, removed_ranges }
    }
}

impl PeersChange {
    /// The new table, encoded. `None` unless that has the digest that it should.
    pub fn applied_to(&self, old: &[u8]) -> Option<Vec<u8>> {
        let merged = || {
            let (mut table, new) = (Peers::decode(old).ok()?, Peers::decode(&*self.table).ok()?);
            for range in self.removed_ranges.iter().chain(new.pod_ranges.keys()) {
                table.pod_ranges.remove(range);
                table.ipv6.remove(range);
            }
            table.api_servers = new.api_servers;
            table.pod_ranges.extend(new.pod_ranges);
            table.ipv6.extend(new.ipv6);
            Some(table.encode_to_vec())
        };
        let table = if self.whole { self.table.to_vec() } else { merged()? };
        (self.digest.parse() == Ok(Digest::of(&table))).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ipv6Peer;

    /// Each digit of the seed says what one range is.
    fn table(seed: u32) -> Peers {
        let mut table = Peers { api_servers: vec![(seed % 2).to_string()], ..Peers::default() };
        for (range, digit) in ["a", "b", "c"].into_iter().zip([seed % 4, seed / 4 % 4, seed / 16]).filter(|it| it.1 > 0)
        {
            table.pod_ranges.insert(range.into(), (digit / 2).to_string());
            table.ipv6.extend((digit == 3).then(|| (range.into(), Ipv6Peer::default())));
        }
        table
    }

    #[test]
    fn a_change_leads_from_its_own_table_to_the_new_and_from_no_other_to_a_wrong_one() {
        for (old, new) in (0..64).flat_map(|old| (0..64).map(move |new| (table(old), table(new)))) {
            let wanted = new.encode_to_vec();
            let change = new.change(Digest::of(&wanted), new.differences(&old));
            assert_eq!(change.applied_to(&old.encode_to_vec()).as_ref(), Some(&wanted));
            assert!(change.applied_to(&table(27).encode_to_vec()).is_none_or(|it| it == wanted));
        }
    }
}
