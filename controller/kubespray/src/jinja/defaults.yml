# What Kubespray assumes where an inventory is silent. A variable is here if a translation needs it, if Towline's own
# default differs, or if inventories often refer to it.
bin_dir: /usr/local/bin
kube_config_dir: /etc/kubernetes
kube_cert_dir: "{{ kube_config_dir }}/ssl"
kube_manifest_dir: "{{ kube_config_dir }}/manifests"
credentials_dir: "{{ inventory_dir }}/credentials"
kube_token_dir: "{{ kube_config_dir }}/tokens"
local_release_dir: /tmp/releases
etcd_config_dir: /etc/ssl/etcd
etcd_cert_dir: "{{ etcd_config_dir }}/ssl"
container_manager: containerd
etcd_deployment_type: host
serial: 20%

cluster_name: cluster.local
dns_domain: "{{ cluster_name }}"
kube_network_plugin: calico
kube_proxy_mode: ipvs
kube_service_addresses: 10.233.0.0/18
kube_pods_subnet: 10.233.64.0/18
kube_network_node_prefix: 24
ipv4_stack: true
ipv6_stack: "{{ enable_dual_stack_networks | default(false) }}"
kube_service_addresses_ipv6: fd85:ee78:d8a6:8607::1000/116
kube_pods_subnet_ipv6: fd85:ee78:d8a6:8607::1:0/112
kube_network_node_prefix_ipv6: 120
kube_service_subnets: "{{ kube_service_addresses }}{{ ',' ~ kube_service_addresses_ipv6 if ipv6_stack | bool else '' }}"
kube_pods_subnets: "{{ kube_pods_subnet }}{{ ',' ~ kube_pods_subnet_ipv6 if ipv6_stack | bool else '' }}"
kube_apiserver_ip: "{{ kube_service_addresses | nthhost(1) }}"
kube_apiserver_port: 6443
skydns_server: "{{ kube_service_addresses | nthhost(3) }}"
enable_nodelocaldns: true
nodelocaldns_ip: 169.254.25.10

audit_log_path: /var/log/audit/kube-apiserver-audit.log
audit_log_hostpath: /var/log/kubernetes/audit
audit_log_maxage: 30
audit_log_maxbackups: 10
audit_log_maxsize: 100
audit_policy_file: "{{ kube_config_dir }}/audit-policy/apiserver-audit-policy.yaml"
kube_api_aggregator_routing: false
kube_controller_node_monitor_grace_period: 40s
kube_pod_security_default_enforce: baseline
kube_pod_security_default_audit: restricted
kube_pod_security_default_warn: restricted
kube_pod_security_default_enforce_version: v{{ kube_major_version }}
kube_pod_security_default_audit_version: v{{ kube_major_version }}
kube_pod_security_default_warn_version: v{{ kube_major_version }}
kube_pod_security_exemptions_namespaces: [kube-system]

etcd_heartbeat_interval: 250
etcd_election_timeout: 5000
etcd_snapshot_count: 100000
etcd_compaction_retention: 8

kube_log_level: 2
kube_cpu_reserved: 100m
kube_memory_reserved: 256Mi
kube_ephemeral_storage_reserved: 500Mi
kube_pid_reserved: 1000
system_cpu_reserved: 500m
system_memory_reserved: 512Mi
system_ephemeral_storage_reserved: 500Mi
system_pid_reserved: 1000
kubelet_shutdown_grace_period: 60s
kubelet_shutdown_grace_period_critical_pods: 20s
kubelet_max_parallel_image_pulls: 1
kubelet_protect_kernel_defaults: true

# Kubespray's own versions change with its release, which an inventory does not name.
kube_version: "{{ towline_release('kubernetes') }}"
kube_major_version: "{{ kube_version.lstrip('v').split('.')[:2] | join('.') }}"
etcd_version: "{{ towline_release('etcd', kube_version) }}"
containerd_version: "{{ towline_release('containerd', kube_version) }}"
runc_version: "{{ towline_release('runc', kube_version) }}"
cni_version: "{{ towline_release('cni', kube_version) }}"
calico_version: "{{ towline_release('calico') }}"
calico_ctl_version: "{{ calico_version }}"
pod_infra_version: "{{ towline_release('pause', kube_version) }}"
coredns_version: "{{ towline_release('coredns', kube_version) }}"
pod_infra_image_tag: "{{ pod_infra_version }}"
coredns_image_tag: "v{{ coredns_version | string | trim('v') }}"
# An address is evaluated once, and this is then replaced by each architecture.
image_arch: <arch>
host_architecture: <arch>
containerd_static_binary: false
dl_k8s_io_url: https://dl.k8s.io
github_url: https://github.com
kube_image_repo: registry.k8s.io
docker_image_repo: docker.io
quay_image_repo: quay.io
gcr_image_repo: gcr.io
github_image_repo: ghcr.io
etcd_address: "{{ ip | default(main_ip) }}"
etcd_access_address: "{{ access_ip | default(etcd_address) }}"
