//! Authentication, authorization, admission and auditing, with the files that Kubespray writes for them.

use serde_json::{Map, Value, json};
use towline_plan::spec::write::{self, Comments};

use super::{
    draft::Settings,
    table,
    variables::{Name, Variables, holds_secret},
};
use crate::jinja::base64_decode;

/// For an inventory with no rules of its own. They record what Kubespray's do, in fewer words.
const AUDIT_RULES: &str = r#"- {level: None, nonResourceURLs: ["/healthz*", /version]}
- {level: None, resources: [{group: "", resources: [events]}]}
- {level: None, userGroups: ["system:nodes"], verbs: [get], resources: [{group: "", resources: [nodes, nodes/status]}]}
- {level: None, users: ["system:kube-proxy"], verbs: [watch]}
- level: Metadata
  resources:
  - {group: "", resources: [secrets, configmaps, serviceaccounts/token]}
  - {group: authentication.k8s.io}
- {level: Request, verbs: [get, list, watch]}
- level: RequestResponse
  resources: [{group: ""}, {group: apps}, {group: batch}, {group: autoscaling}, {group: policy},
    {group: admissionregistration.k8s.io}, {group: apiextensions.k8s.io}, {group: apiregistration.k8s.io},
    {group: authorization.k8s.io}, {group: certificates.k8s.io}, {group: networking.k8s.io},
    {group: rbac.authorization.k8s.io}, {group: storage.k8s.io}]
- {level: Metadata}
"#;

struct Writer<'a> {
    variables: &'a Variables<'a>,
    settings: &'a mut Settings,
}

pub fn translate(variables: &Variables, settings: &mut Settings) {
    table::APISERVER.apply(variables, settings);
    let mut writer = Writer { variables, settings };
    writer.authentication();
    writer.authorization();
    writer.admission();
    writer.audit();
}

impl Writer<'_> {
    fn flag(&mut self, name: Name, flag: &str, value: impl Into<Value>) {
        self.settings.put(["components", "apiserver", "args", flag], value, self.variables.origin(name));
    }

    fn file(&mut self, name: Name, path: &str, text: String) {
        let mut content = Value::from(text);
        if holds_secret(&content) {
            let own = path.rsplit('/').next().unwrap_or(path);
            self.variables
                .note(name, format_args!("it holds a secret, so copy {path} from a host to {own} beside the spec"));
            content = json!({"file": own});
        }
        self.settings.put(["components", "apiserver", "files", path], content, self.variables.origin(name));
    }

    /// A file under Kubespray's name for it, and the flag that reads it.
    fn config(&mut self, name: Name, flag: &str, file: &str, content: Value) {
        let path = format!("/etc/kubernetes/{file}");
        self.file(
            name,
            &path,
            if holds_secret(&content) { crate::secret::SEAL.into() } else { write::yaml(&content, &Comments::new()) },
        );
        self.flag(name, flag, path);
    }

    fn webhook(&mut self, url: Name, flag: &str, file: &str, mut cluster: Map<String, Value>) {
        let Some(server) = self.variables.raw(url) else {
            return self.variables.fault(url, "its webhook is turned on, and has no address", "set it");
        };
        cluster.insert("server".into(), server);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "webhook", "cluster": cluster}],
            "contexts": [{"name": "webhook", "context": {"cluster": "webhook"}}],
            "current-context": "webhook",
        });
        self.config(url, flag, file, kubeconfig);
    }

    fn trust(&self, skip: Name) -> Map<String, Value> {
        self.variables.is_on(skip).then(|| ("insecure-skip-tls-verify".into(), true.into())).into_iter().collect()
    }

    fn authentication(&mut self) {
        let variables = self.variables;
        if variables.is_on("kube_apiserver_use_authentication_config_file") {
            let name = "kube_apiserver_authentication_config_jwt";
            let usual = || json!({"enabled": variables.switch("kube_api_anonymous_auth").unwrap_or(true)});
            let anonymous = variables.value("kube_apiserver_authentication_config_anonymous").unwrap_or_else(usual);
            let config = json!({
                "apiVersion": "apiserver.config.k8s.io/v1beta1",
                "kind": "AuthenticationConfiguration",
                "anonymous": anonymous,
                "jwt": variables.list(name),
            });
            self.config(name, "authentication-config", "apiserver-authentication-config.yaml", config);
            self.flag(name, "anonymous-auth", Value::Null);
        } else if variables.is_on("kube_oidc_auth")
            && variables.is_set("kube_oidc_url")
            && variables.is_set("kube_oidc_client_id")
        {
            table::OIDC.apply(variables, self.settings);
            match (
                variables.text("kube_oidc_ca_file"),
                variables.text("kube_oidc_ca_cert").map(|it| base64_decode(&it)),
            ) {
                (Some(path), Some(Ok(certificate))) => self.file("kube_oidc_ca_cert", &path, certificate),
                (_, Some(Err(_))) => {
                    variables.fault("kube_oidc_ca_cert", "it is not base64", "encode the PEM certificate")
                }
                (Some(path), None) => variables.note(
                    "kube_oidc_ca_file",
                    format_args!("put {path} under components.apiserver.files, unless the hosts have it"),
                ),
                (None, _) => {}
            }
        }
        if variables.is_on("kube_webhook_token_auth") {
            let mut cluster = self.trust("kube_webhook_token_auth_url_skip_tls_verify");
            cluster.extend(
                variables.value("kube_webhook_token_auth_ca_data").map(|it| ("certificate-authority-data".into(), it)),
            );
            let flag = "authentication-token-webhook-config-file";
            self.webhook("kube_webhook_token_auth_url", flag, "webhook-token-auth-config.yaml", cluster);
        }
    }

    fn authorization(&mut self) {
        if self.variables.is_on("kube_apiserver_use_authorization_config_file") {
            let name = "kube_apiserver_authorization_config_authorizers";
            let usual = || json!([{"type": "Node", "name": "node"}, {"type": "RBAC", "name": "rbac"}]);
            let config = json!({
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "AuthorizationConfiguration",
                "authorizers": self.variables.raw(name).unwrap_or_else(usual),
            });
            self.config(name, "authorization-config", "apiserver-authorization-config-v1.yaml", config);
            self.flag(name, "authorization-mode", Value::Null);
        } else if self.variables.is_on("kube_webhook_authorization") {
            let (flag, file) = ("authorization-webhook-config-file", "webhook-authorization-config.yaml");
            self.webhook(
                "kube_webhook_authorization_url",
                flag,
                file,
                self.trust("kube_webhook_authorization_url_skip_tls_verify"),
            );
        }
    }

    fn admission(&mut self) {
        let (variables, name) = (self.variables, "kube_apiserver_enable_admission_plugins");
        let mut plugins = variables.texts(name);
        if plugins.is_empty() {
            return;
        }
        // The flag replaces Towline's, and without this plugin any kubelet could change any Node.
        let is_named = |list: &[String]| list.iter().flat_map(|it| it.split(',')).any(|it| it == "NodeRestriction");
        if !is_named(&plugins) && !is_named(&variables.texts("kube_apiserver_disable_admission_plugins")) {
            plugins.push("NodeRestriction".into());
        }
        self.flag(name, "enable-admission-plugins", plugins.join(","));
        let name = "kube_apiserver_admission_control_config_file";
        if variables.is_on(name) {
            let configured = plugins
                .iter()
                .filter_map(|it| Some(json!({"name": it, "configuration": admission_plugin(variables, it)?})));
            let plugins: Vec<_> = configured.collect();
            let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins});
            self.config(name, "admission-control-config-file", "admission-controls.yaml", config);
        }
    }

    fn audit(&mut self) {
        let variables = self.variables;
        let (to_file, to_webhook) = (variables.is_on("kubernetes_audit"), variables.is_on("kubernetes_audit_webhook"));
        if let Some(path) = (to_file || to_webhook).then(|| variables.needed("audit_policy_file")).flatten() {
            let rules = match variables.value("audit_policy_custom_rules") {
                Some(Value::String(rules)) => {
                    rules.trim_end().lines().map(|it| format!("  {it}").trim_end().to_owned() + "\n").collect()
                }
                Some(rules) => format!("  {rules}\n"),
                None => AUDIT_RULES.into(),
            };
            let omitted = if rules == AUDIT_RULES { "omitStages: [RequestReceived]\n" } else { "" };
            self.file(
                "audit_policy_file",
                &path,
                format!("apiVersion: audit.k8s.io/v1\nkind: Policy\n{omitted}rules:\n{rules}"),
            );
            self.flag("audit_policy_file", "audit-policy-file", path);
        }
        if to_file && let Some(path) = variables.needed("audit_log_path") {
            table::AUDIT_LOG.apply(variables, self.settings);
            // Kubespray's path is the pod's, whose directory is this one of the host's.
            let on_host = path.rsplit_once('/').zip(variables.needed("audit_log_hostpath"));
            let on_host = on_host.map(|((_, file), directory)| format!("{}/{file}", directory.trim_end_matches('/')));
            self.flag("audit_log_path", "audit-log-path", on_host.unwrap_or(path));
        }
        if to_webhook {
            table::AUDIT_WEBHOOK.apply(variables, self.settings);
            let (flag, file) = ("audit-webhook-config-file", "audit-policy/apiserver-audit-webhook-config.yaml");
            self.webhook("audit_webhook_server_url", flag, file, variables.map("audit_webhook_server_extra_args"));
        }
    }
}

fn admission_plugin(variables: &Variables, plugin: &str) -> Option<Value> {
    match plugin {
        "PodSecurity" if variables.is_on("kube_pod_security_use_default") => Some(json!({
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "defaults": {
                "enforce": variables.text("kube_pod_security_default_enforce"),
                "enforce-version": variables.text("kube_pod_security_default_enforce_version"),
                "audit": variables.text("kube_pod_security_default_audit"),
                "audit-version": variables.text("kube_pod_security_default_audit_version"),
                "warn": variables.text("kube_pod_security_default_warn"),
                "warn-version": variables.text("kube_pod_security_default_warn_version"),
            },
            "exemptions": {
                "usernames": variables.texts("kube_pod_security_exemptions_usernames"),
                "runtimeClasses": variables.texts("kube_pod_security_exemptions_runtime_class_names"),
                "namespaces": variables.texts("kube_pod_security_exemptions_namespaces"),
            },
        })),
        "EventRateLimit" => {
            let limit = |it: Value| json!({"type": it["type"], "qps": it["qps"], "burst": it["burst"], "cacheSize": it["cache_size"]});
            let limits: Vec<_> =
                variables.map("kube_apiserver_admission_event_rate_limits").into_values().map(limit).collect();
            Some(
                json!({"apiVersion": "eventratelimit.admission.k8s.io/v1alpha1", "kind": "Configuration", "limits": limits}),
            )
        }
        _ => None,
    }
}
