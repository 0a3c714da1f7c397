//! Hosts that are only in `network_storage`, as Kubespray's inventories have them.

use towline_plan::{
    spec::{NETWORK_STORAGE, Node},
    view::RolloutPhase::Complete,
};

use crate::world::{World, fleet::*};

#[test]
fn a_storage_host_holds_up_no_install_or_upgrade() {
    let mut spec = spec(0, 1, 1);
    spec.nodes.insert(name("disk1"), Node { groups: vec![NETWORK_STORAGE.parse().unwrap()], ..Node::default() });
    let mut world = World::installed(&spec);
    world.edit(|spec| spec.kubernetes.version = version("1.34.3"));
    world.run_to(Complete);
    assert!(!world.grants.is_empty() && world.grants.iter().all(|(node, _)| &**node != "disk1"));
}
