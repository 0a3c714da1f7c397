//! When the next snapshot is due, and which may be deleted.

use std::{collections::BTreeSet, mem::discriminant, time::Duration};

use super::{Cause, Snapshot, latest};

/// For a controller that has just started. A snapshot from the future says only that a clock has jumped.
pub fn due_in(latest: &Snapshot, interval: Duration, unix_seconds: i64) -> Duration {
    let age = u64::try_from(unix_seconds.saturating_sub(latest.taken));
    age.map_or(Duration::ZERO, |age| interval.saturating_sub(Duration::from_secs(age)))
}

/// Those beyond the newest `keep` of their cause, so that the schedule never pushes out one that was asked for.
pub fn surplus<'a>(all: &'a [Snapshot], keep: usize, needed: &BTreeSet<String>) -> Vec<&'a Snapshot> {
    let alike = |a: &Snapshot, b: &Snapshot| discriminant(&a.cause) == discriminant(&b.cause);
    let newer = |it: &Snapshot| all.iter().filter(|other| alike(it, other) && other.number > it.number).count();
    unneeded(all, needed).filter(|it| newer(it) >= keep).collect()
}

/// The oldest scheduled ones that together free `bytes`. None if that cannot be done: the new one would fail anyway.
pub fn expendable<'a>(all: &'a [Snapshot], bytes: u64, needed: &BTreeSet<String>) -> Option<Vec<&'a Snapshot>> {
    let mut oldest = unneeded(all, needed).rev().filter(|it| it.cause == Cause::Scheduled);
    let (mut chosen, mut freed) = (Vec::new(), 0);
    while freed < bytes {
        let snapshot = oldest.next()?;
        freed += snapshot.bytes;
        chosen.push(snapshot);
    }
    Some(chosen)
}

/// The latest and its peak are always needed.
fn unneeded<'a>(all: &'a [Snapshot], needed: &BTreeSet<String>) -> impl DoubleEndedIterator<Item = &'a Snapshot> {
    let peak = latest(all).and_then(|it| Some(it.contents.as_ref()?.peak.as_ref()?.name.clone()));
    let kept: BTreeSet<_> = needed.iter().cloned().chain(latest(all).map(Snapshot::name)).chain(peak).collect();
    all.iter().filter(move |it| !kept.contains(&it.name()))
}

#[cfg(test)]
mod tests {
    use towline_proto::Digest;

    use super::*;
    use crate::snapshot::Contents;

    /// Takes snapshots as the controller does, with a clock that runs backwards.
    #[derive(Default)]
    struct Shelf {
        all: Vec<Snapshot>,
        needed: BTreeSet<String>,
        generation: u64,
    }

    impl Shelf {
        fn take(&mut self, cause: Cause, objects: u64) {
            let number = self.all.first().map_or(1, |it| it.number + 1);
            let (generation, encryption_keys) = (self.generation, [1].into());
            let mut contents = Contents {
                plan: 1,
                generation,
                etcd_minor: 5,
                kubernetes_minor: 33,
                encryption_keys,
                objects,
                peak: None,
            };
            contents.peak = latest(&self.all).and_then(|it| it.peak_for(&contents));
            let (taken, contents) = (1000 - number as i64, (cause != Cause::Uploaded).then_some(contents));
            self.all.insert(0, Snapshot { number, cause, taken, bytes: 100, sha256: Digest::of(""), contents });
            let doomed = names(surplus(&self.all, 2, &self.needed));
            self.all.retain(|it| !doomed.contains(&it.name()));
        }

        fn schedule(&mut self, sizes: &[u64]) -> Vec<String> {
            sizes.iter().for_each(|&objects| self.take(Cause::Scheduled, objects));
            names(&self.all)
        }
    }

    fn names<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> Vec<String> {
        snapshots.into_iter().map(Snapshot::name).collect()
    }

    #[test]
    fn each_cause_keeps_its_newest_whatever_the_clock_says() {
        let mut shelf = Shelf::default();
        [Cause::Manual, Cause::BeforePlan(7), Cause::Uploaded].into_iter().for_each(|cause| shelf.take(cause, 500));
        assert_eq!(
            shelf.schedule(&[500; 4]),
            ["scheduled-7", "scheduled-6", "uploaded-3", "before-plan-7", "manual-1"]
        );
    }

    #[test]
    fn one_that_a_plan_needs_stays_until_it_is_not_needed() {
        let mut shelf = Shelf { needed: ["scheduled-1".into()].into(), ..Shelf::default() };
        assert_eq!(shelf.schedule(&[500; 4]), ["scheduled-4", "scheduled-3", "scheduled-1"]);
        shelf.needed.clear();
        assert_eq!(shelf.schedule(&[500]), ["scheduled-5", "scheduled-4"]);
    }

    #[test]
    fn a_cluster_that_is_emptied_by_degrees_keeps_its_last_full_snapshot() {
        let mut shelf = Shelf::default();
        assert_eq!(shelf.schedule(&[1000, 950, 700, 500, 300, 300]), ["scheduled-6", "scheduled-5", "scheduled-2"]);
        assert_eq!(shelf.all[0].emptied_since().unwrap().name, "scheduled-2");
        assert_eq!(shelf.schedule(&[900]), ["scheduled-7", "scheduled-6"]);
        assert_eq!(shelf.all[0].emptied_since(), None);
    }

    #[test]
    fn a_restore_to_a_smaller_cluster_is_no_emptying() {
        let mut shelf = Shelf::default();
        shelf.schedule(&[1000]);
        shelf.generation = 1;
        assert_eq!(shelf.schedule(&[300, 300]), ["scheduled-3", "scheduled-2"]);
    }

    #[test]
    fn a_full_disk_costs_the_oldest_scheduled_ones_only_if_that_is_enough() {
        let mut shelf = Shelf::default();
        shelf.take(Cause::Manual, 500);
        shelf.schedule(&[500, 500]);
        let freeing = |bytes| expendable(&shelf.all, bytes, &shelf.needed).map(names);
        assert_eq!(freeing(0), Some(Vec::new()));
        assert_eq!(freeing(100), Some(vec!["scheduled-2".into()]));
        assert_eq!(freeing(101), None);
    }

    #[test]
    fn a_restart_keeps_the_rhythm_and_a_clock_that_jumped_delays_nothing() {
        let mut shelf = Shelf::default();
        shelf.schedule(&[500]);
        let due = |after| due_in(&shelf.all[0], Duration::from_secs(60), shelf.all[0].taken + after).as_secs();
        assert_eq!([due(20), due(86_400), due(-86_400)], [40, 0, 0]);
    }
}
