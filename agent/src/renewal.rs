//! When this host's certificates are due, its own identity among them.

use std::{
    sync::{LazyLock, Mutex},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use towline_common::{identity::Validity, lock, unix_seconds};

/// The life that the controller gives certificates, and since when this agent has known. `None` until it says.
static LIFE: Mutex<Option<(i64, i64)>> = Mutex::new(None);

static NEW_LIFE: Notify = Notify::const_new();

static PHASE: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));

pub fn set_life(seconds: u64) {
    let (life, mut known) = (i64::try_from(seconds).unwrap_or_default(), lock(&LIFE));
    if life > 0 && known.is_none_or(|(earlier, _)| earlier != life) {
        *known = Some((life, unix_seconds()));
        NEW_LIFE.notify_one();
    }
}

pub fn is_due(certificate: Validity) -> bool {
    // One that is too short may end with its CA, so it is tried only once.
    let misfits =
        |(life, since)| certificate.life() > life || certificate.life() < life && certificate.issued() <= since;
    lock(&LIFE).is_some_and(misfits) || unix_seconds() >= certificate.due(*PHASE)
}

/// How often to look, if `usual` is too seldom for certificates that last minutes.
pub fn period(usual: Duration) -> Duration {
    lock(&LIFE).map_or(usual, |(life, _)| usual.min(Duration::from_secs(life.unsigned_abs().div_ceil(40))))
}

/// Ends when it is time to look for certificates that are due. It is for one caller.
pub async fn next_look(last: Instant, usual: Duration) {
    let _ = timeout_at(last + period(usual), NEW_LIFE.notified()).await;
}
