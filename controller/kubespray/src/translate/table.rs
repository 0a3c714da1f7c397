//! The variables that each become one key. docs/from-kubespray.md lists them.

use Kind::{Commas, List, Lower, Number, Switch, Text};
use serde_json::{Value, json};

use super::{
    draft::Settings,
    variables::{Name, Variables, text},
};

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Lower,
    Number,
    Switch,
    List,
    /// A list, as one text.
    Commas,
}

pub struct Table {
    at: &'static [&'static str],
    /// Each with its key under `at`.
    rows: &'static [(Name, &'static str, Kind)],
}

impl Table {
    pub fn apply(&self, variables: &Variables, settings: &mut Settings) {
        for &(name, key, kind) in self.rows {
            let list = || Some(variables.texts(name)).filter(|it| !it.is_empty());
            let value = match kind {
                Text => variables.text(name).map(Value::from),
                Lower => variables.text(name).map(|it| it.to_lowercase().into()),
                Number => variables.number(name).map(Value::from),
                Switch => variables.switch(name).map(Value::from),
                List => list().map(|it| json!(it)),
                Commas => list().map(|it| it.join(",").into()),
            };
            let is_usual = |value: &Value| USUAL.iter().any(|it| it.0 == name && Some(it.1) == text(value).as_deref());
            if let Some(value) = value.filter(|it| !is_usual(it)) {
                settings.put(self.at.iter().copied().chain(key.split('.')), value, variables.origin(name));
            }
        }
    }
}

/// Values that Kubespray's sample spells out, and that hold in Towline too where a spec is silent.
const USUAL: [(Name, &str); 5] = [
    ("kube_api_anonymous_auth", "true"),
    ("event_ttl_duration", "1h0m0s"),
    ("kube_proxy_strict_arp", "false"),
    ("kubelet_max_pods", "110"),
    ("download_always_pull", "false"),
];

pub const CLUSTER: Table = Table {
    at: &[],
    rows: &[
        ("serial", "rollout.maxUnavailable", Text),
        ("upstream_dns_servers", "network.dns.upstreams", List),
        ("download_always_pull", "downloads.images.alwaysPull", Switch),
    ],
};

pub const ETCD: Table = Table {
    at: &["components", "etcd", "config"],
    rows: &[
        ("etcd_heartbeat_interval", "heartbeat-interval", Number),
        ("etcd_election_timeout", "election-timeout", Number),
        ("etcd_snapshot_count", "snapshot-count", Number),
        ("etcd_compaction_retention", "auto-compaction-retention", Text),
        ("etcd_quota_backend_bytes", "quota-backend-bytes", Number),
        ("etcd_max_request_bytes", "max-request-bytes", Number),
        ("etcd_log_level", "log-level", Text),
        ("etcd_metrics", "metrics", Text),
        ("etcd_listen_metrics_urls", "listen-metrics-urls", Commas),
        ("etcd_tls_cipher_suites", "cipher-suites", Commas),
    ],
};

pub const APISERVER: Table = Table {
    at: &["components", "apiserver", "args"],
    rows: &[
        ("kube_api_anonymous_auth", "anonymous-auth", Switch),
        ("authorization_modes", "authorization-mode", Commas),
        ("kube_apiserver_disable_admission_plugins", "disable-admission-plugins", Commas),
        ("kube_apiserver_node_port_range", "service-node-port-range", Text),
        ("kube_apiserver_request_timeout", "request-timeout", Text),
        ("kube_apiserver_pod_eviction_not_ready_timeout_seconds", "default-not-ready-toleration-seconds", Number),
        ("kube_apiserver_pod_eviction_unreachable_timeout_seconds", "default-unreachable-toleration-seconds", Number),
        ("kube_api_aggregator_routing", "enable-aggregator-routing", Switch),
        ("kube_api_runtime_config", "runtime-config", Commas),
        ("event_ttl_duration", "event-ttl", Text),
    ],
};

pub const OIDC: Table = Table {
    at: APISERVER.at,
    rows: &[
        ("kube_oidc_url", "oidc-issuer-url", Text),
        ("kube_oidc_client_id", "oidc-client-id", Text),
        ("kube_oidc_ca_file", "oidc-ca-file", Text),
        ("kube_oidc_username_claim", "oidc-username-claim", Text),
        ("kube_oidc_username_prefix", "oidc-username-prefix", Text),
        ("kube_oidc_groups_claim", "oidc-groups-claim", Text),
        ("kube_oidc_groups_prefix", "oidc-groups-prefix", Text),
    ],
};

pub const AUDIT_LOG: Table = Table {
    at: APISERVER.at,
    rows: &[
        ("audit_log_maxage", "audit-log-maxage", Number),
        ("audit_log_maxbackups", "audit-log-maxbackup", Number),
        ("audit_log_maxsize", "audit-log-maxsize", Number),
    ],
};

pub const AUDIT_WEBHOOK: Table = Table {
    at: APISERVER.at,
    rows: &[
        ("audit_webhook_mode", "audit-webhook-mode", Text),
        ("audit_webhook_batch_max_size", "audit-webhook-batch-max-size", Number),
        ("audit_webhook_batch_max_wait", "audit-webhook-batch-max-wait", Text),
    ],
};

pub const CONTROL_PLANE: Table = Table {
    at: &["components"],
    rows: &[
        ("kube_controller_node_monitor_grace_period", "controllerManager.args.node-monitor-grace-period", Text),
        ("kube_controller_node_monitor_period", "controllerManager.args.node-monitor-period", Text),
        ("kube_controller_terminated_pod_gc_threshold", "controllerManager.args.terminated-pod-gc-threshold", Number),
        ("kube_profiling", "apiserver.args.profiling", Switch),
        ("kube_profiling", "controllerManager.args.profiling", Switch),
        ("tls_min_version", "apiserver.args.tls-min-version", Text),
        ("tls_min_version", "controllerManager.args.tls-min-version", Text),
        ("tls_min_version", "scheduler.args.tls-min-version", Text),
        ("tls_cipher_suites", "apiserver.args.tls-cipher-suites", Commas),
        ("tls_cipher_suites", "controllerManager.args.tls-cipher-suites", Commas),
        ("tls_cipher_suites", "scheduler.args.tls-cipher-suites", Commas),
    ],
};

pub const KUBELET: Table = Table {
    at: &["components", "kubelet"],
    rows: &[
        ("kube_log_level", "args.v", Number),
        ("kubelet_max_pods", "config.maxPods", Number),
        ("kubelet_pod_pids_limit", "config.podPidsLimit", Number),
        ("kube_cpu_reserved", "config.kubeReserved.cpu", Text),
        ("kube_memory_reserved", "config.kubeReserved.memory", Text),
        ("kube_ephemeral_storage_reserved", "config.kubeReserved.ephemeral-storage", Text),
        ("kube_pid_reserved", "config.kubeReserved.pid", Text),
        ("system_cpu_reserved", "config.systemReserved.cpu", Text),
        ("system_memory_reserved", "config.systemReserved.memory", Text),
        ("system_ephemeral_storage_reserved", "config.systemReserved.ephemeral-storage", Text),
        ("system_pid_reserved", "config.systemReserved.pid", Text),
        ("kubelet_shutdown_grace_period", "config.shutdownGracePeriod", Text),
        ("kubelet_shutdown_grace_period_critical_pods", "config.shutdownGracePeriodCriticalPods", Text),
        ("kubelet_max_parallel_image_pulls", "config.maxParallelImagePulls", Number),
        ("kubelet_logfiles_max_nr", "config.containerLogMaxFiles", Number),
        ("kubelet_logfiles_max_size", "config.containerLogMaxSize", Text),
        ("kubelet_image_gc_high_threshold", "config.imageGCHighThresholdPercent", Number),
        ("kubelet_image_gc_low_threshold", "config.imageGCLowThresholdPercent", Number),
        ("kubelet_status_update_frequency", "config.nodeStatusUpdateFrequency", Text),
        ("kubelet_streaming_connection_idle_timeout", "config.streamingConnectionIdleTimeout", Text),
        ("kubelet_event_record_qps", "config.eventRecordQPS", Number),
        ("kubelet_cpu_manager_policy", "config.cpuManagerPolicy", Text),
        ("kubelet_topology_manager_policy", "config.topologyManagerPolicy", Text),
        ("kubelet_topology_manager_scope", "config.topologyManagerScope", Text),
        ("kubelet_seccomp_default", "config.seccompDefault", Switch),
        ("kubelet_protect_kernel_defaults", "config.protectKernelDefaults", Switch),
        ("kubelet_fail_cgroup_v1", "config.failCgroupV1", Switch),
        ("kubelet_swap_behavior", "config.memorySwap.swapBehavior", Text),
        ("kube_read_only_port", "config.readOnlyPort", Number),
        ("kube_resolv_conf", "config.resolvConf", Text),
        ("tls_min_version", "config.tlsMinVersion", Text),
        ("tls_cipher_suites", "config.tlsCipherSuites", List),
    ],
};

pub const KUBE_PROXY: Table = Table {
    at: &["components", "kubeProxy", "config"],
    rows: &[
        ("kube_proxy_strict_arp", "ipvs.strictARP", Switch),
        ("kube_proxy_scheduler", "ipvs.scheduler", Text),
        ("kube_proxy_exclude_cidrs", "ipvs.excludeCIDRs", List),
        ("kube_proxy_masquerade_all", "iptables.masqueradeAll", Switch),
        ("kube_proxy_conntrack_max_per_core", "conntrack.maxPerCore", Number),
        ("kube_proxy_conntrack_min", "conntrack.min", Number),
        ("kube_proxy_metrics_bind_address", "metricsBindAddress", Text),
        ("kube_proxy_nodeport_addresses_cidr", "nodePortAddresses", List),
        ("kube_proxy_nodeport_addresses", "nodePortAddresses", List),
    ],
};

pub const CONTAINERD: Table = Table {
    at: &["components", "containerd", "config"],
    rows: &[
        ("containerd_storage_dir", "root", Text),
        ("containerd_state_dir", "state", Text),
        ("containerd_oom_score", "oom_score", Number),
        ("containerd_debug_level", "debug.level", Text),
        ("containerd_metrics_address", "metrics.address", Text),
    ],
};

pub const CRI: Table = Table {
    at: &["components", "containerd", "config", "plugins", "io.containerd.grpc.v1.cri"],
    rows: &[
        ("containerd_snapshotter", "containerd.snapshotter", Text),
        ("containerd_max_container_log_line_size", "max_container_log_line_size", Number),
        ("containerd_enable_unprivileged_ports", "enable_unprivileged_ports", Switch),
        ("containerd_enable_unprivileged_icmp", "enable_unprivileged_icmp", Switch),
    ],
};

pub const OPENSTACK: Table = Table {
    at: &["cloud", "openstack"],
    rows: &[
        ("cluster_name", "clusterName", Text),
        ("external_openstack_lbaas_enabled", "loadBalancer.enabled", Switch),
        ("external_openstack_lbaas_provider", "loadBalancer.lbProvider", Text),
        ("external_openstack_lbaas_method", "loadBalancer.lbMethod", Text),
        ("external_openstack_lbaas_subnet_id", "loadBalancer.subnetId", Text),
        ("external_openstack_lbaas_member_subnet_id", "loadBalancer.memberSubnetId", Text),
        ("external_openstack_lbaas_network_id", "loadBalancer.networkId", Text),
        ("external_openstack_lbaas_floating_network_id", "loadBalancer.floatingNetworkId", Text),
        ("external_openstack_lbaas_floating_subnet_id", "loadBalancer.floatingSubnetId", Text),
        ("external_openstack_lbaas_manage_security_groups", "loadBalancer.manageSecurityGroups", Switch),
        ("external_openstack_lbaas_create_monitor", "loadBalancer.createMonitor", Switch),
        ("external_openstack_lbaas_monitor_delay", "loadBalancer.monitorDelay", Text),
        ("external_openstack_lbaas_monitor_timeout", "loadBalancer.monitorTimeout", Text),
        ("external_openstack_lbaas_monitor_max_retries", "loadBalancer.monitorMaxRetries", Number),
        ("external_openstack_lbaas_internal_lb", "loadBalancer.internalLb", Switch),
        ("external_openstack_lbaas_use_octavia", "loadBalancer.useOctavia", Switch),
        ("external_openstack_enable_ingress_hostname", "loadBalancer.enableIngressHostname", Switch),
        ("external_openstack_ingress_hostname_suffix", "loadBalancer.ingressHostnameSuffix", Lower),
        ("external_openstack_max_shared_lb", "loadBalancer.maxSharedLb", Number),
        ("external_openstack_network_ipv6_disabled", "networking.ipv6SupportDisabled", Switch),
        ("external_openstack_network_internal_networks", "networking.internalNetworkName", List),
        ("external_openstack_network_public_networks", "networking.publicNetworkName", List),
        ("external_openstack_metadata_search_order", "metadata.searchOrder", Commas),
    ],
};

pub const CINDER: Table = Table {
    at: &["cloud", "openstack", "blockStorage"],
    rows: &[
        ("volume_cross_zone_attachment", "ignoreVolumeAz", Switch),
        ("cinder_csi_ignore_volume_az", "ignoreVolumeAz", Switch),
        ("cinder_csi_rescan_on_resize", "rescanOnResize", Switch),
        ("node_volume_attach_limit", "nodeVolumeAttachLimit", Number),
    ],
};

#[test]
fn the_manual_has_each_variable_beside_its_key() {
    let manual = include_str!("../../../../docs/from-kubespray.md");
    let tables = [CLUSTER, ETCD, APISERVER, OIDC, AUDIT_LOG, AUDIT_WEBHOOK, CONTROL_PLANE, KUBELET, KUBE_PROXY];
    for Table { at, rows } in tables.into_iter().chain([CONTAINERD, CRI, OPENSTACK, CINDER]) {
        for (name, key, _) in rows {
            let keys = || at.iter().copied().chain(key.split('.')).filter(|it| *it != "components").take(2);
            let is_row = |line: &str| line.contains(&format!("`{name}`")) && keys().all(|key| line.contains(key));
            assert!(manual.lines().any(is_row), "no row has {name} with {:?}", keys().collect::<Vec<_>>());
        }
    }
}
