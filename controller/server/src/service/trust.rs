//! The rotation of Towline's own CA, which all clusters share. The CLI asks again until the old CA is dropped.

use anyhow::Result;
use towline_plan::view::TrustRotation;
use towline_proto::{TrustRequest, trust_request::Order};

use crate::{controller::Controller, trust::Generation};

impl Controller {
    pub(super) async fn rotate_own_ca(
        &self,
        request: TrustRequest,
        caller: Option<Generation>,
    ) -> Result<TrustRotation> {
        let (trust, order) = (&self.shared.trust, request.order());
        if order == Order::Begin {
            trust.rotate()?;
        }
        let mut found = TrustRotation {
            under_way: trust.is_rotating(),
            caller_is_behind: !caller.is_some_and(|it| trust.is_signer(it)),
            ..TrustRotation::default()
        };
        for cluster in self.clusters() {
            let state = cluster.state.lock().await;
            found.tokens.extend(state.tokens.iter().filter(|(_, it)| it.spent().is_none()).map(|(id, _)| id.clone()));
            let nodes = state.observed.ledger.nodes.iter().filter(|_| found.under_way);
            for (name, _) in nodes.filter(|(_, node)| !trust.has_renewed(node.key)) {
                let session = cluster.sessions.get(name).ok();
                session.iter().filter(|_| order != Order::Look).for_each(|session| session.ask_to_renew());
                let list = if session.is_some() { &mut found.behind } else { &mut found.away };
                list.push(format!("{}/{name}", cluster.name));
            }
        }
        let agents_ready = (found.behind.is_empty() || request.force) && (found.away.is_empty() || request.leave_away);
        // No force locks out the one who gives the order.
        if order == Order::Finish && found.under_way && agents_ready && !found.caller_is_behind {
            trust.drop_old()?;
            tracing::info!("Towline's old CA is no longer accepted");
            found.under_way = false;
        }
        Ok(found)
    }
}
