//! The spec that `towline init` prints.

use towline_proto::ClusterName;

use crate::catalogue::NEWEST;

pub fn example(name: &ClusterName) -> String {
    format!(
        r#"# Check this file with `towline validate -f FILE`, then build it with `towline apply -f FILE`.
apiVersion: towline/v1
kind: Cluster
name: "{name}"

kubernetes:
  version: {NEWEST}

# Neither subnet may overlap a network that your hosts use.
network:
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/16

# A load balancer of yours in front of the API servers, for kubectl. Nodes do not need one.
# api:
#   endpoint: api.example.com:6443

# Flags, configuration and files: here for every node, or under a group or a node.
# components:
#   kubelet:
#     config: {{maxPods: 200}}

# etcd takes 1, 3 or 5 nodes. A node without an `address` gets the one that its agent reports.
nodes:
  cp1: {{groups: [etcd, kube_control_plane]}}
  cp2: {{groups: [etcd, kube_control_plane]}}
  cp3: {{groups: [etcd, kube_control_plane]}}
  w1: {{groups: [kube_node]}}
  w2: {{groups: [kube_node]}}
"#
    )
}
