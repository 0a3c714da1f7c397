//! A controller that waits for its turn to lead. It does not listen, so agents and the CLI go on to the next address.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{self, Instant};
use towline_common::{backoff::jitter, durable::Document};

use crate::{
    CREDENTIALS_FILE,
    store::{Place, Store},
    trust::Trust,
};

const LOOK: Duration = Duration::from_millis(500);

/// How often the operator's credentials here are issued afresh, besides whenever the leader changes the CA.
const REISSUE: Duration = Duration::from_secs(600);

/// Settings that do not work end it at once. Later, it outlasts etcd being away.
pub async fn await_lead(place: &Place, addresses: &[String]) -> Result<Arc<Store>> {
    let (mut opened, mut issued) = (place.try_open().await?, None::<(Instant, Vec<u8>)>);
    loop {
        if let Some(store) = opened {
            return Ok(store);
        }
        if let Some(etcd) = &place.etcd
            && let Ok(mark) = etcd.trust_mark().await
            && issued.as_ref().is_none_or(|(at, then)| at.elapsed() > REISSUE || *then != mark)
        {
            // A new leader may not have made its CA yet.
            let credentials =
                etcd.peek().await.and_then(|store| Trust::open(&store)?.operator("admin", addresses.into()));
            match credentials.and_then(|it| it.save(&place.data_dir.join(CREDENTIALS_FILE))) {
                Ok(()) => {
                    if issued.replace((Instant::now(), mark)).is_none() {
                        tracing::info!("standing by, while another controller leads");
                        sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
                    }
                }
                Err(error) => tracing::warn!("cannot stand by yet: {error:#}"),
            }
        }
        time::sleep(jitter(LOOK)).await;
        opened = place.try_open().await.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
    }
}
