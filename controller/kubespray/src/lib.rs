//! Reads a Kubespray inventory as Ansible does, and writes a Towline spec.
