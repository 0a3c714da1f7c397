//! Enrols the host. A join that is refused leaves nothing behind, and any join can be run again, even meanwhile.

pub mod service;

use std::{
    fs::File,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tonic::Code;
use towline_common::{
    backoff::Backoff,
    dial::{self, Connection},
    durable,
    identity::{Credentials, Key},
    proxy::Proxy,
    setting, tls,
};
use towline_proto::{Digest, JoinRequest, JoinToken, NodeName, Survey, enrolment_client::EnrolmentClient};

use crate::{connection::Identity, facts, paths, proxy};

const LOCK: &str = "/run/towline-agent-join.lock";

#[derive(clap::Args)]
pub struct Args {
    /// From `towline token create`. `-` reads it from standard input, which keeps it out of the process list
    #[arg(required_unless_present = "token_file")]
    token: Option<String>,
    /// Read the token from a file. Once the host has joined, the file may be gone
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// Where other nodes reach this one [default: the address that reaches the controller, or the proxy]
    #[arg(long)]
    address: Option<Ipv4Addr>,
    /// The node's name, with a group token [default: the host name]
    #[arg(long)]
    name: Option<NodeName>,
    /// Keep trying while the controller cannot be reached
    #[arg(long)]
    wait: bool,
    /// Reach the controller through this HTTP proxy, from now on
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// The same, from a file, whose URL may hold a user and a password
    #[arg(long, value_name = "FILE", conflicts_with = "proxy")]
    proxy_file: Option<PathBuf>,
}

/// Marks a failure that waiting may mend.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Unreached(anyhow::Error);

pub async fn join(args: Args) -> Result<()> {
    let token = read_token(&args)?;
    let new_proxy = Proxy::from_options(args.proxy.as_deref(), args.proxy_file.as_deref())?;
    ensure!(facts::has_systemd(), "this host does not run systemd, which Towline needs for every component");
    let (mut backoff, mut said) = (Backoff::up_to(Duration::from_secs(5)), String::new());
    let identity = loop {
        match attempt(token.as_ref(), new_proxy.as_ref(), &args).await {
            Err(error) if error.is::<Unreached>() && !args.wait => {
                bail!(
                    "{error}\n  fix: start `towline serve` and open its port to this host, or pass --wait to keep trying"
                )
            }
            Err(error) if error.is::<Unreached>() => {
                if said != error.to_string() {
                    said = error.to_string();
                    eprintln!("Waiting: {said}");
                }
                backoff.wait().await;
            }
            result => break result?,
        }
    };
    eprintln!("Joined cluster {} as {}.", identity.cluster, identity.node);
    Ok(())
}

/// `None` where the token's file is missing.
fn read_token(args: &Args) -> Result<Option<JoinToken>> {
    match (&args.token_file, args.token.as_deref()) {
        (Some(file), _) => {
            let token = setting::read(file)?.map(|text| text.parse()).transpose();
            token.with_context(|| format!("cannot use {}", file.display()))
        }
        (None, Some("-")) => Ok(Some(setting::read_from(std::io::stdin()).context("cannot read the token")?.parse()?)),
        (None, text) => Ok(text.map(str::parse).transpose()?),
    }
}

async fn attempt(token: Option<&JoinToken>, new_proxy: Option<&Proxy>, args: &Args) -> Result<Identity> {
    let lock = File::create(LOCK).and_then(|file| file.lock().map(|()| file));
    let _sole = lock.with_context(|| format!("cannot lock {LOCK}"))?;
    if token.is_some_and(|token| !Identity::read().is_ok_and(|it| it.is_some_and(|it| it.token == token.id))) {
        crate::reset::finish_if_begun()?;
    }
    let old_proxy = if new_proxy.is_none() { proxy::configured()? } else { None };
    let identity = match (Identity::read()?, token) {
        (Some(identity), Some(token)) if identity.token != token.id => {
            let Identity { cluster, node, .. } = identity;
            bail!(
                "this host has already joined cluster {cluster} as {node}\n  fix: to start afresh, run `towline-agent reset`"
            )
        }
        (Some(identity), _) => {
            // A proxy that does not work would cut the agent off.
            if new_proxy.is_some() {
                let Credentials { controllers, trust, .. } = &identity.credentials;
                dial::dial_through(new_proxy, controllers, tls::anonymous(trust.as_bytes())?)
                    .await
                    .map_err(Unreached)?;
            }
            identity
        }
        (None, Some(token)) => enrol(token, new_proxy.or(old_proxy.as_ref()), args).await?,
        (None, None) => bail!(
            "there is no file {}\n  fix: write to it what `towline token create` prints",
            args.token_file.clone().unwrap_or_default().display()
        ),
    };
    new_proxy.map(proxy::keep).transpose()?;
    service::start().context("joined, but cannot start the agent")?;
    Ok(identity)
}

async fn enrol(token: &JoinToken, proxy: Option<&Proxy>, args: &Args) -> Result<Identity> {
    let pinned = tls::pinned(Digest(token.pin.as_slice().try_into()?))?;
    let Connection { channel, local_address } =
        dial::dial_through(proxy, &token.controllers, pinned).await.map_err(Unreached)?;
    let address = match (args.address, local_address.ip()) {
        (Some(address), _) => address,
        (None, IpAddr::V4(address)) if !address.is_loopback() => address,
        (None, other) => bail!("the controller is reached from {other}, which other nodes cannot use; pass --address"),
    };
    let facts = facts::gather(&Survey::default())?;
    // Kept from before the token is spent: if the answer is lost, only this key can ask again.
    let key_path = paths::state("joining.key");
    let key = durable::read(&key_path)?.map_or_else(Key::generate, Key::from_pem)?;
    paths::create_state()?;
    durable::write(&key_path, 0o600, key.reveal().as_bytes())?;
    let request = JoinRequest {
        token_id: token.id.clone(),
        token_secret: token.secret.clone(),
        name: args.name.as_ref().map_or_else(|| facts.hostname.clone(), NodeName::to_string),
        address: address.to_string(),
        request: key.request()?,
        facts: Some(facts),
    };
    let signed = match EnrolmentClient::new(channel).join(request).await {
        Ok(response) => response.into_inner(),
        // Only a failure on the way has a cause of its own.
        Err(status) if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() => {
            return Err(anyhow!(Unreached(dial::explain(status))));
        }
        Err(status) => {
            if status.code() == Code::PermissionDenied {
                durable::remove(&key_path)?;
            }
            return Err(dial::explain(status));
        }
    };
    let controllers = token.controllers.clone();
    let identity =
        Identity::new(&token.id, Credentials { controllers, trust: signed.trust, certificate: signed.pem, key })?;
    identity.write()?;
    durable::remove(&key_path)?;
    Ok(identity)
}
