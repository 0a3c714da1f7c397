//! The wire contract, and the names and digests that both sides check the same way.

pub mod check;
mod destination;
mod digest;
mod name;
mod peers_ext;
mod step_ext;
mod token;

pub use digest::Digest;
pub use generated::*;
pub use name::{ClusterName, GroupName, Invalid, NodeName};
pub use step_ext::SealedStep;

/// A copy of the running agent, which the agent keeps. Units run it, so that they do not depend on the package.
pub const AGENT_COPY: &str = "/opt/towline/agent/towline-agent";

/// Where a node listens while it shares a download with another.
pub const SHARE_PORT: u16 = 7444;

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    tonic::include_proto!("towline.v1");
}

macro_rules! redacted_debug {
    ($($name:ident),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
redacted_debug!(Inspection, PathContent, Process, JoinRequest, JoinToken, NewToken, SecretValue, Upstream);
