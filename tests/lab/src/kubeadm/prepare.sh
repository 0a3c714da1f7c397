#!/bin/sh -e
# Installs the downloaded runtime, a static pod network and kubelet's unit.
# Takes PAUSE, REGISTRY, ROUTES and NETWORK from the environment.
cd /root/downloads
mkdir -p /opt/cni/bin /etc/cni/net.d /etc/containerd/certs.d/_default
tar -xzf containerd -C /usr/local
tar -xzf cni-plugins -C /opt/cni/bin ./bridge ./host-local ./loopback ./portmap
mv runc /usr/local/bin

sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
printf %s "$ROUTES" | ip -batch -
echo "$NETWORK" >/etc/cni/net.d/10-static.conflist

echo "[host.\"$REGISTRY\"]" >/etc/containerd/certs.d/_default/hosts.toml
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END

cat >/etc/systemd/system/containerd.service <<'END'
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
TasksMax=infinity
END

cat >/etc/systemd/system/kubelet.service <<'END'
[Unit]
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
  --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
END

systemctl daemon-reload
systemctl start containerd
