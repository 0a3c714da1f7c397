//! Rotates Towline's own CA. Ending the command leaves both CAs accepted, and running it again carries on.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};
use towline_plan::view::TrustRotation;
use towline_proto::{TrustRequest, trust_request::Order};

use super::OWN_CA;
use crate::{
    client::{Client, read, reply},
    command::change::OrderArgs,
    show,
};

/// For an agent that is only between two connections. One that is away for longer renews when it returns.
const GRACE: Duration = Duration::from_secs(8);
/// For what only a person can mend.
const PATIENCE: Duration = Duration::from_secs(60);

/// Unless it is `alone`, standard output belongs to the cluster's rotation.
pub async fn rotate(client: &mut Client, order: &OrderArgs, force: bool, alone: bool) -> Result<()> {
    let mut found = ask(client, TrustRequest::default()).await?;
    show::remark(format_args!(
        "Towline's own CA {} replaced, for all of this controller's clusters. Agents renew by themselves and nothing \
         restarts. Copies of admin.json stop working.",
        if found.under_way { "is still being" } else { "will be" }
    ));
    if order.dry_run {
        return if alone && order.publish.output.is_json() { show::json(&found) } else { Ok(()) };
    }
    order.publish.agree()?;
    ask(client, TrustRequest { order: Order::Begin.into(), ..TrustRequest::default() }).await?;
    let began = Instant::now();
    loop {
        sleep(Duration::from_millis(300)).await;
        // The controller writes admin.json again, and a new connection reads that.
        client.disconnect();
        let leave_away = force || began.elapsed() > GRACE;
        found = ask(client, TrustRequest { order: Order::Finish.into(), force, leave_away }).await?;
        if !found.under_way {
            break;
        }
        let is_stuck = began.elapsed() > if found.caller_is_behind { GRACE } else { PATIENCE };
        ensure!(
            !is_stuck,
            "the old CA is still accepted, since {}, then run `towline certs rotate {OWN_CA}`",
            why(&found)
        );
    }
    if alone {
        order.publish.output.print(&found, summary)
    } else {
        show::remark(summary(&found));
        Ok(())
    }
}

async fn ask(client: &mut Client, request: TrustRequest) -> Result<TrustRotation> {
    read(reply(client.operator().await?.rotate_trust(request).await)?)
}

fn why(found: &TrustRotation) -> String {
    if found.caller_is_behind {
        return "your own credentials are from it\n  fix: copy admin.json again from the controller's data directory"
            .into();
    }
    format!("these agents have not renewed: {}\n  fix: see their logs or pass --force", found.behind.join(", "))
}

fn summary(found: &TrustRotation) -> String {
    let absent = [&found.behind[..], &found.away].concat();
    let lists = [
        ("These agents renew when they next connect", absent),
        ("These join tokens stay valid, unless you `towline token revoke` them", found.tokens.clone()),
    ];
    let lists = lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(what, names)| format!("{what}: {}\n", names.join(", ")));
    format!(
        "Towline's CA is replaced, and the old one's certificates are refused.\n{}\
         Back the controller up again: earlier backups lack the new keys.",
        lists.collect::<String>()
    )
}
