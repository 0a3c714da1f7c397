cloud_provider: external
external_cloud_provider: openstack
external_openstack_auth_url: https://keystone.example:5000/v3
external_openstack_region: RegionOne
external_openstack_application_credential_id: 21dced0f
external_openstack_application_credential_secret: hunter2
external_openstack_lbaas_provider: ovn
external_openstack_lbaas_floating_network_id: 6f1c0a2e
external_openstack_lbaas_create_monitor: yes
external_openstack_lbaas_monitor_max_retries: "3"
external_openstack_network_internal_networks: [private]
external_openstack_metadata_search_order: configDrive,metadataService
external_openstack_cloud_controller_image_tag: v1.34.1
cinder_csi_enabled: true
cinder_region: RegionTwo
cinder_csi_ignore_volume_az: true
cinder_csi_controller_replicas: 2
persistent_volumes_enabled: true
storage_classes:
  - {name: slow}
  - {name: fast, is_default: true, parameters: {type: ssd}}
