files_repo_pass: !vault |
  $ANSIBLE_VAULT;1.1;AES256
  hunter2
files_repo: "https://download:{{ files_repo_pass }}@files.shop.example/k8s"
registry_host: registry.shop.example:5000
dl_k8s_io_url: "{{ files_repo }}/dl.k8s.io"
github_url: "{{ files_repo }}/github.com"
runc_version: 1.3.0
runc_download_url: "{{ files_repo }}/tools/runc-{{ runc_version }}.{{ image_arch }}"
runc_checksums:
  amd64:
    1.3.0: sha256:0000000000000000000000000000000000000000000000000000000000000001
download_run_once: true
kube_image_repo: "{{ registry_host }}/k8s"
pod_infra_version: "3.9"
coredns_image_repo: "{{ registry_host }}/dns/coredns"
containerd_registries_mirrors:
  - prefix: "{{ registry_host }}"
    mirrors:
      - {host: "http://{{ registry_host }}", capabilities: [pull, resolve], skip_verify: true}
  - prefix: docker.io
    mirrors:
      - {host: "https://hub.shop.example", header: {Authorization: Basic hunter2}}
containerd_registry_auth:
  - {registry: hub.shop.example, username: robot, password: hunter2}
http_proxy: http://proxy.shop.example:3128
https_proxy: http://ann:hunter2@proxy.shop.example:3128
additional_no_proxy: .shop.example, 10.20.0.0/16
etcd_quota_backend_bytes: "8589934592"
etcd_extra_vars: {ETCD_MAX_WALS: 10}
additional_sysctl:
  - {name: vm.max_map_count, value: 262144}
