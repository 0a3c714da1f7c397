all:
  vars:
    ansible_user: deploy
    ansible_become_password: hunter2
  hosts:
    jump: {ansible_host: 192.0.2.1}
  children:
    kube_control_plane:
      hosts:
        cp[1:3]:
          ip: "10.20.0.1{{ inventory_hostname[-1] }}"
    etcd:
      children:
        kube_control_plane:
    kube_node:
      children:
        general:
          hosts:
            web1: {ip: 10.20.0.21, access_ip: 192.0.2.21}
            web2: {ip: 10.20.0.22, kube_override_hostname: web2.shop.example}
        gpu:
          hosts:
            gpu1: {ip: 10.20.0.31}
            gpu2: {ip: 10.20.0.32, kubelet_max_pods: 30}
    calico_rr:
      hosts:
        rr1: {ip: 10.20.0.41, cluster_id: 1.0.0.1}
