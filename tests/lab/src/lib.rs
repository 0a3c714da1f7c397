//! Real systemd hosts on one machine, behind a hub that has no uplink. See docs/lab.md.

pub mod cache;
mod command;
mod files;
mod host;
pub mod hub;
mod keystone;
pub mod kubeadm;
mod lab;
pub mod paths;
mod payload;
mod root;
mod spec;
mod stopwatch;
mod towline;
mod wait;
mod workload;
mod yaml;

pub use cache::parts::{Artifact, KUBERNETES, KUBERNETES_NEXT, Parts};
pub use command::{Outcome, Run};
pub use host::Host;
pub use hub::{Registry, in_hub, mirror::Mirror, proxy::Proxy};
pub use keystone::Keystone;
pub use lab::Lab;
pub use payload::Payload;
pub use root::become_root;
pub use spec::{CLUSTER, FIVE_HOSTS, Spec, kube_proxy_needs, kubelet_needs};
pub use stopwatch::Stopwatch;
pub use wait::{in_parallel, wait_for, wait_until};
pub use workload::{extension::DENIAL, page::PAGE};
