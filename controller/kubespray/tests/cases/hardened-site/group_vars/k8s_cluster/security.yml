kube_oidc_auth: true
kube_oidc_url: https://login.shop.example
kube_oidc_client_id: kubernetes
kube_oidc_groups_prefix: "oidc:"
kube_oidc_ca_file: "{{ kube_cert_dir }}/login-ca.pem"
kube_oidc_ca_cert: "{{ 'a certificate' | b64encode }}"
kubernetes_audit: true
audit_log_maxage: 7
audit_policy_custom_rules: |
  - level: Metadata
kubernetes_audit_webhook: true
audit_webhook_server_url: https://audit.shop.example/in?token=hunter2
kube_webhook_token_auth: true
kube_webhook_token_auth_url: https://tokens.shop.example
kube_webhook_authorization: true
kube_webhook_authorization_url: https://rules.shop.example
authorization_modes: [Node, RBAC, Webhook]
kube_apiserver_enable_admission_plugins: [PodSecurity, EventRateLimit]
kube_apiserver_admission_control_config_file: true
kube_pod_security_use_default: true
kube_apiserver_admission_event_rate_limits:
  limit_1: {type: Namespace, qps: 50, burst: 100, cache_size: 2000}
tls_min_version: VersionTLS13
