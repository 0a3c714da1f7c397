files_repo: http://10.77.0.1:8080
registry_host: 10.77.0.1:5000
dl_k8s_io_url: "{{ files_repo }}/dl.k8s.io"
github_url: "{{ files_repo }}/github.com"
kube_image_repo: "{{ registry_host }}"
containerd_registries_mirrors:
  - prefix: "{{ registry_host }}"
    mirrors: [{host: "http://{{ registry_host }}"}]
  - prefix: lab.test
    mirrors: [{host: "http://{{ registry_host }}"}]
