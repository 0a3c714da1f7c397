//! What the controller may assume of either store, and what the shared one adds.

use std::sync::Arc;

use anyhow::{Context, Result};
use towline_lab::{
    Run,
    hub::daemon::{Daemon, Signal},
    in_hub, paths,
};
use towline_proto::Digest;
use towline_scenarios::{PATIENCE, shows};
use towline_server::store::{Batch, Etcd, Place, Records, Store};

use crate::etcd;

pub fn run_suite() -> Result<()> {
    let suite = async {
        for place in [Place { data_dir: paths::hub().join("local"), etcd: None }, shared("suite", "seal.key")?] {
            a_write_over_a_revision_that_was_not_seen_fails_whole(&place).await?;
            what_was_acknowledged_is_there_for_the_next_controller(&place).await?;
        }
        etcd_holds_nothing_readable_and_no_long_history().await?;
        a_deposed_leader_writes_nothing().await?;
        writes_go_on_without_one_member().await
    };
    in_hub(|| tokio::runtime::Runtime::new()?.block_on(suite))
}

fn shared(folder: &str, seal_key: &str) -> Result<Place> {
    Ok(Place { data_dir: paths::hub().join(folder), etcd: Some(Etcd::new(&etcd::settings(folder, seal_key))?) })
}

/// sled lets go of its lock a moment after it is dropped.
async fn open(place: &Place) -> Result<Arc<Store>> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match place.open_alone().await {
            Err(_) if tokio::time::Instant::now() < deadline => tokio::time::sleep(PATIENCE / 1000).await,
            opened => return opened,
        }
    }
}

fn one(key: &str, value: u32) -> Result<Batch> {
    Batch::default().with(key, &value)
}

/// It does not compress.
fn noise(seed: u32, bytes: usize) -> Vec<u8> {
    (0..bytes / 32).flat_map(|block| Digest::of(format!("{seed} {block}")).0).collect()
}

async fn a_write_over_a_revision_that_was_not_seen_fails_whole(place: &Place) -> Result<()> {
    let store = open(place).await?;
    assert!(place.open_alone().await.is_err(), "two controllers have one store");
    let (mut first, mut second) = (Records::new(&store, "c/"), Records::new(&store, "c/"));
    first.commit(one("b", 1)?)?;
    let both = || one("a", 2)?.with("b", &2);
    shows(&second.commit(both()?).unwrap_err().to_string(), &["c/b has changed"])?;
    assert_eq!((second.get::<u32>("a")?, second.get("b")?), (None, Some(1)));
    second.commit(both()?)?;
    assert!(first.commit(one("b", 3)?).is_err());
    store.close();
    assert!(second.commit(one("b", 4)?).is_err());
    Ok(())
}

/// With batches past etcd's limits on operations and bytes, and enough of them for checkpoints.
async fn what_was_acknowledged_is_there_for_the_next_controller(place: &Place) -> Result<()> {
    let store = open(place).await?;
    let mut records = Records::new(&store, "d/");
    for round in 0..8 {
        let mut batch = Batch::default().with("plain/hunter2", &"hunter2")?;
        (0..500).for_each(|key| batch.put_bytes(format!("many/{key}"), format!("{round}").into()));
        batch.put_bytes("large/one", noise(round, 3 << 20));
        batch.delete(format!("many/{round}"));
        records.commit(batch)?;
    }
    (0..100).try_for_each(|count| records.commit(one("count", count)?))?;
    let before = store.export()?;
    store.close();
    drop((records, store));

    let store = open(place).await?;
    let mut records = Records::new(&store, "d/");
    assert!(store.export()? == before);
    assert_eq!((records.list_bytes("many")?.len(), records.get("count")?), (499, Some(99)));
    assert!(records.list_bytes("large")? == [("one".to_owned(), noise(7, 3 << 20))]);
    records.commit(one("count", 100)?)?;
    store.close();
    Ok(())
}

async fn etcd_holds_nothing_readable_and_no_long_history() -> Result<()> {
    let stored = etcd::etcdctl().args(["get", "--prefix", "/suite"]).output()?.stdout;
    assert!((3 << 20..12 << 20).contains(&stored.len()), "of 24 MB written, etcd has {} bytes", stored.len());
    assert!(!stored.windows(7).any(|it| it == b"hunter2"));
    let refusal = shared("suite", "wrong.key")?.open_alone().await.err().context("a wrong key opened the store")?;
    shows(&refusal.to_string(), &["--seal-key"])
}

async fn a_deposed_leader_writes_nothing() -> Result<()> {
    let place = shared("fence", "seal.key")?;
    let old = open(&place).await?;
    // Its lease lives on, so only the term can stop it.
    etcd::etcdctl().args(["del", "/fence/leader"]).run()?;
    let new = open(&place).await?;
    shows(&Records::new(&old, "").commit(one("stale", 1)?).unwrap_err().to_string(), &["another controller leads"])?;
    shows(&old.broken().await.to_string(), &["another controller leads"])?;
    Records::new(&new, "").commit(one("fresh", 1)?)?;
    new.close();
    assert_eq!(Vec::from_iter(open(&place).await?.export()?.into_keys()), ["format", "fresh"]);
    Ok(())
}

async fn writes_go_on_without_one_member() -> Result<()> {
    let store = open(&shared("failing", "seal.key")?).await?;
    // The client has been talking to this one.
    Daemon(etcd::MEMBERS[0]).end(Signal::SIGTERM)?;
    Records::new(&store, "").commit(one("after", 1)?)
}
