#!/bin/sh -e
# Installs the downloaded runtime. Takes REGISTRY from the environment.
cd /root/downloads
mkdir -p /opt/cni/bin /etc/cni/net.d /etc/containerd/certs.d/_default
tar -xzf containerd -C /usr/local
tar -xzf cni-plugins -C /opt/cni/bin ./bridge ./host-local ./loopback ./portmap
mv runc /usr/local/bin

sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
echo "[host.\"$REGISTRY\"]" >/etc/containerd/certs.d/_default/hosts.toml
