kube_version: 1.34.3
cluster_name: shop.local
kube_pods_subnet: 10.128.0.0/14
kube_proxy_strict_arp: true
calico_ipip_mode: CrossSubnet
calico_vxlan_mode: Never
calico_mtu: 1480
calico_ip_auto_method: interface=bond0
global_as_num: "65001"
upstream_dns_servers: [10.20.0.2]
nodelocaldns_external_zones:
  - {zones: [corp.example, "tls://other.example"], nameservers: [10.20.0.3]}
loadbalancer_apiserver: {address: 10.20.0.5, port: 8443}
apiserver_loadbalancer_domain_name: api.shop.example
supplementary_addresses_in_ssl_keys: [192.0.2.5]
kube_feature_gates: [InPlacePodVerticalScaling=true]
kube_kubeadm_apiserver_extra_args: {max-requests-inflight: 800}
kubelet_config_extra_args: {imageMaximumGCAge: 24h}
eviction_hard: {memory.available: 500Mi}
metrics_server_enabled: true
