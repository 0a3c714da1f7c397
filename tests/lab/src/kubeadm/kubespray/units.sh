#!/bin/sh -e
# containerd and kubelet as Kubespray sets them up. Takes PAUSE and ADDRESS from the environment.
mkdir -p /etc/kubernetes/ssl /etc/kubernetes/manifests
ln -s /etc/kubernetes/ssl /etc/kubernetes/pki

ctr oci spec >/etc/containerd/cri-base.json
cat >/etc/containerd/config.toml <<END
version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
oom_score = 0

[grpc]
  max_recv_message_size = 16777216
  max_send_message_size = 16777216

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE"
  max_container_log_line_size = 16384
  restrict_oom_score_adj = true
  cni.bin_dir = "/opt/cni/bin"
  registry.config_path = "/etc/containerd/certs.d"
  [plugins."io.containerd.grpc.v1.cri".containerd]
    default_runtime_name = "runc"
    snapshotter = "overlayfs"
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
      runtime_type = "io.containerd.runc.v2"
      base_runtime_spec = "/etc/containerd/cri-base.json"
      options = {SystemdCgroup = true, BinaryName = "/usr/local/bin/runc"}
END

cat >/etc/systemd/system/containerd.service <<'END'
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
TasksMax=infinity
[Install]
WantedBy=multi-user.target
END

cat >/etc/kubernetes/kubelet.env <<END
KUBE_LOG_LEVEL="--v=2"
KUBELET_ADDRESS="--node-ip=$ADDRESS"
KUBELET_HOSTNAME="--hostname-override=$(hostname)"
KUBELET_ARGS="--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--config=/etc/kubernetes/kubelet-config.yaml \
--kubeconfig=/etc/kubernetes/kubelet.conf \
--runtime-cgroups=/system.slice/containerd.service"
PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
END

cat >/etc/systemd/system/kubelet.service <<'END'
[Unit]
After=containerd.service
Wants=containerd.service
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/etc/kubernetes/kubelet.env
ExecStart=/usr/local/bin/kubelet $KUBE_LOG_LEVEL $KUBELET_ADDRESS $KUBELET_HOSTNAME $KUBELET_ARGS
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
END
