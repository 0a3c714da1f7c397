//! Which certificates a running process may hold, which after a renewal is not what its files say.

use std::{fs, net::IpAddr, os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use towline_common::{tls, unix_seconds};
use towline_proto::{Credential, Loaded, Report, Step, Uptake};

use crate::resource::{
    credential::{self, Replaced},
    unit,
};

/// Seconds that a server has to notice a new file. Kubernetes' watch theirs, and look again each minute.
const NOTICE: i64 = 70;

#[derive(Default)]
pub struct Certificates {
    certificates: Vec<Loaded>,
    /// The run of the step's unit, if it has to end.
    stale: Option<String>,
    /// A server has only just been given a new file, so it is worth looking again soon.
    pub is_settling: bool,
}

impl Certificates {
    /// Takes the place of what the report said of this step, and drops what it said of steps that are gone.
    /// Returns whether that changed it.
    pub fn record(self, step: &str, report: &mut Report) -> bool {
        let before = (report.certificates.clone(), report.stale.remove(step));
        report.certificates.retain(|it| it.step != step && report.steps.contains_key(&it.step));
        report.certificates.extend(self.certificates);
        report.certificates.sort_by(|a, b| a.step.cmp(&b.step));
        report.expires = report.certificates.iter().map(|it| it.expires).min().unwrap_or_default();
        report.stale.extend(self.stale.clone().map(|run| (step.into(), run)));
        before.0 != report.certificates || before.1 != self.stale
    }
}

pub async fn inspect(step: &Step) -> Certificates {
    let (mut found, mut is_settling, now) = (Certificates::default(), false, unix_seconds());
    let run = step.unit().and_then(|it| Some((unit::invocation(&it.name)?, started_millis(&it.name)?)));
    let mut note = |path: &str, expires, superseded, stale: bool| {
        found.certificates.push(Loaded { step: step.name.clone(), path: path.into(), expires, superseded });
        if stale {
            found.stale = run.as_ref().map(|(id, _)| id.clone());
        }
    };
    for credential in step.credentials() {
        let Some(latest) = credential::in_place(credential) else { continue };
        let uptake = step.uptakes.iter().find(|it| it.certificate_path == credential.certificate_path);
        let (held, stale) = match uptake.zip(run.as_ref()) {
            Some((uptake, &(_, started))) => lingering(credential, uptake, started, latest.until).await,
            None => (None, false),
        };
        is_settling |= held.is_some() && !stale && uptake.is_some_and(|it| it.lag == 0);
        note(&credential.certificate_path, held.unwrap_or(latest.until), held.is_some(), stale);
    }
    if let (life @ 1.., Some((_, started))) = (i64::from(step.inner_certificate_life), &run) {
        note("", started / 1000 + life, false, now > started / 1000 + life / 2);
    }
    Certificates { is_settling, ..found }
}

/// systemd makes this link anew for each run.
fn started_millis(unit: &str) -> Option<i64> {
    let link = fs::symlink_metadata(format!("/run/systemd/units/invocation:{unit}")).ok()?;
    Some(link.mtime() * 1000 + link.mtime_nsec() / 1_000_000)
}

async fn lingering(credential: &Credential, uptake: &Uptake, started_millis: i64, latest: i64) -> (Option<i64>, bool) {
    let mut replaced = credential::replaced(credential);
    let had_any = !replaced.is_empty();
    // One that lasts as long as the latest does no harm.
    replaced.retain(|it| it.at_millis > started_millis && it.until < latest);
    let is_served = replaced.is_empty()
        || uptake.endpoint.is_empty()
        || matches!(timeout(Duration::from_secs(3), serves_latest(credential, uptake)).await, Ok(Ok(true)));
    let (held, stale) = judge(&replaced, uptake.lag.into(), is_served, unix_seconds());
    if had_any && held.is_none() {
        let _ = credential::forget_replaced(credential);
    }
    (held, stale)
}

/// The first expiry among the old certificates that may still be in use, and whether waiting would not be enough.
fn judge(replaced: &[Replaced], lag: i64, is_served: bool, now: i64) -> (Option<i64>, bool) {
    let at = |old: &Replaced| old.at_millis / 1000;
    let mut held = replaced.iter().filter(|old| !is_served || now < at(old) + lag);
    let first = held.clone().map(|old| old.until).min();
    (first, held.any(|old| old.until < at(old) + lag || !is_served && now > at(old) + NOTICE))
}

async fn serves_latest(credential: &Credential, uptake: &Uptake) -> Result<bool> {
    let connector = TlsConnector::from(Arc::new(tls::anonymous(&fs::read(&uptake.ca)?)?));
    // By address, as its clients do: a Go server may give a caller that names it a newer certificate than the others.
    let address = credential.names.iter().find_map(|name| name.parse::<IpAddr>().ok()).context("it has no address")?;
    let mut stream = connector.connect(address.into(), TcpStream::connect(&uptake.endpoint).await?).await?;
    let _ = stream.shutdown().await;
    let served = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    Ok(served == tls::certificates(&fs::read(&credential.certificate_path)?)?.first())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAG: i64 = 360;

    /// Replaced at second 1000.
    fn with_left(seconds: i64) -> [Replaced; 1] {
        [Replaced { at_millis: 1_000_000, until: 1000 + seconds }]
    }

    #[test]
    fn a_client_with_time_in_hand_is_left_to_take_the_new_one_up() {
        assert_eq!(judge(&with_left(9000), LAG, true, 1001), (Some(10_000), false));
        assert_eq!(judge(&with_left(9000), LAG, true, 1000 + LAG), (None, false));
    }

    #[test]
    fn a_client_that_would_take_it_up_too_late_is_stale_until_it_has() {
        for left in [60, -5000] {
            assert_eq!(judge(&with_left(left), LAG, true, 1001), (Some(1000 + left), true));
            assert_eq!(judge(&with_left(left), LAG, true, 1000 + LAG), (None, false));
        }
    }

    #[test]
    fn a_server_that_misses_the_new_file_is_stale_for_good() {
        assert_eq!(judge(&with_left(9000), 0, true, 1001), (None, false));
        assert_eq!(judge(&with_left(9000), 0, false, 1001), (Some(10_000), false));
        assert_eq!(judge(&with_left(9000), 0, false, 5000), (Some(10_000), true));
    }
}
