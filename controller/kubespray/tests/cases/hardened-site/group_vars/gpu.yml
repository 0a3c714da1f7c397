node_labels:
  shop.example/accelerator: a100
  shop.example/shared: true
node_taints:
  - nvidia.com/gpu=:NoSchedule
kubelet_max_pods: 60
kubelet_custom_flags: ["--node-labels=shop.example/rack=7 --image-gc-low-threshold 50", "--node-ip={{ ip }}"]
