kube_network_plugin: flannel
kube_proxy_mode: iptables
kubernetes_audit: true
kube_apiserver_enable_admission_plugins: [PodSecurity]
kube_apiserver_admission_control_config_file: true
kube_pod_security_use_default: true
kube_pod_security_exemptions_namespaces: [kube-system, default]
helm_enabled: true

# Lab hosts share one kernel and one disk.
kube_proxy_conntrack_max_per_core: 0
kubelet_image_gc_high_threshold: 100
eviction_hard: {memory.available: 50Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
