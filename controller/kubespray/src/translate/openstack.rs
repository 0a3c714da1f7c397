//! The cloud controller and Cinder. Towline gives both one login.

use serde_json::{Map, Value, json};
use towline_plan::openstack::{Login, Spelling};

use super::{
    draft::Draft,
    table,
    variables::{Name, Variables, holds_secret, text, truth},
};

/// A key of `auth`, its two variables, and the environment's that both default to.
const LOGIN: [(&str, [Name; 2], &[&str]); 12] = [
    ("authUrl", ["external_openstack_auth_url", "cinder_auth_url"], &["OS_AUTH_URL"]),
    ("regionName", ["external_openstack_region", "cinder_region"], &["OS_REGION_NAME"]),
    ("username", ["external_openstack_username", "cinder_username"], &["OS_USERNAME"]),
    ("password", ["external_openstack_password", "cinder_password"], &["OS_PASSWORD"]),
    ("projectId", ["external_openstack_tenant_id", "cinder_tenant_id"], &["OS_TENANT_ID", "OS_PROJECT_ID"]),
    ("projectName", ["external_openstack_tenant_name", "cinder_tenant_name"], &["OS_TENANT_NAME", "OS_PROJECT_NAME"]),
    ("domainName", ["external_openstack_domain_name", "cinder_domain_name"], &["OS_USER_DOMAIN_NAME"]),
    ("domainId", ["external_openstack_domain_id", "cinder_domain_id"], &["OS_USER_DOMAIN_ID"]),
    ("cacert", ["external_openstack_cacert", "cinder_cacert"], &["OS_CACERT"]),
    (
        "applicationCredentialId",
        ["external_openstack_application_credential_id", "cinder_application_credential_id"],
        &["OS_APPLICATION_CREDENTIAL_ID"],
    ),
    (
        "applicationCredentialName",
        ["external_openstack_application_credential_name", "cinder_application_credential_name"],
        &["OS_APPLICATION_CREDENTIAL_NAME"],
    ),
    (
        "applicationCredentialSecret",
        ["external_openstack_application_credential_secret", "cinder_application_credential_secret"],
        &["OS_APPLICATION_CREDENTIAL_SECRET"],
    ),
];
const SECRETS: [&str; 2] = ["password", "applicationCredentialSecret"];

pub fn translate(first: &Variables, draft: &mut Draft) {
    let (name, provider) = match first.text("cloud_provider") {
        Some(provider) if provider == "external" => ("external_cloud_provider", first.text("external_cloud_provider")),
        provider => ("cloud_provider", provider),
    };
    match provider.as_deref() {
        Some("openstack") if name == "cloud_provider" => {
            first.note(name, "Kubernetes has dropped that provider, so the spec has the external one")
        }
        Some("openstack") => {}
        Some(other) => {
            return first.note(
                name,
                format_args!("Towline has no cloud controller for {other:?}, and kubelet will run without one"),
            );
        }
        None if first.is_on("cinder_csi_enabled") => {
            return first.note(
                "cinder_csi_enabled",
                "Towline runs Cinder only beside the cloud controller; add `cloud.openstack` for both",
            );
        }
        None => return,
    }
    table::OPENSTACK.apply(first, &mut draft.settings);
    login(first, draft);
    let has_volumes = first.is_on("cinder_csi_enabled");
    draft.settings.set("cloud.openstack.blockStorage.enabled", has_volumes, first.origin("cinder_csi_enabled"));
    if has_volumes {
        table::CINDER.apply(first, &mut draft.settings);
        storage_class(first, draft);
    }
}

fn login(first: &Variables, draft: &mut Draft) {
    let (mut auth, mut own) = (Map::new(), Vec::new());
    for (key, names, variables) in LOGIN {
        let usual = variables.iter().find_map(|it| first.engine.environment.get(*it).filter(|it| !it.is_empty()));
        let usual = usual.filter(|_| !SECRETS.contains(&key)).map(|it| json!(it));
        let [of_controller, of_cinder] = names.map(|name| Some((name, first.raw(name)?)));
        if of_controller.as_ref().zip(of_cinder.as_ref()).is_some_and(|(a, b)| a.1 != b.1) {
            first.note(names[1], format_args!("Towline has one login, so Cinder gets {}", names[0]));
        }
        let given = of_controller.or(of_cinder).filter(|(_, value)| Some(value) != usual.as_ref());
        let value = given.as_ref().map(|it| &it.1).or(usual.as_ref());
        auth.extend(value.filter(|it| !holds_secret(it)).and_then(text).map(|it| (key.into(), it.into())));
        own.extend(given.map(|(name, value)| (key, name, value, variables[0])));
    }
    // As in Kubespray's cloud.conf, an application credential outranks a password, and a domain's name its id.
    let is_credential = auth.keys().any(|it| it.starts_with("application"));
    let secret = SECRETS[usize::from(is_credential)];
    if auth.contains_key("domainName") {
        auth.remove("domainId");
    }
    let is_whole = own.iter().all(|(key, _, value, _)| SECRETS.contains(key) || !holds_secret(value))
        && serde_json::from_value(auth.clone().into()).is_ok_and(|auth| Login::of(&auth, Spelling::Spec).is_ok());
    let Some(&(_, origin, ..)) = own.first().filter(|_| is_whole) else {
        draft.comment(towline_plan::openstack::at(), "The login comes from OS_* or clouds.yaml, where `towline` runs.");
        for (_, name, _, variable) in own {
            first.note(
                name,
                format_args!(
                    "the inventory holds no whole login that a spec can show, so set {variable} where `towline` runs"
                ),
            );
        }
        return;
    };
    if let Some((_, name, value, variable)) = own.iter().find(|it| it.0 == secret) {
        auth.insert(secret.into(), first.reference(name, value, variable));
    }
    if let Some((_, name, ..)) = own.iter().find(|it| it.0 == "cacert") {
        first.note(name, "Towline reads this file where `towline` runs, and not on a host");
    }
    draft.settings.set("cloud.openstack.auth", auth, first.origin(origin));
}

fn storage_class(first: &Variables, draft: &mut Draft) {
    let name = "storage_classes";
    let mut classes = if first.is_on("persistent_volumes_enabled") { first.list(name) } else { Vec::new() };
    classes.retain(|it| !holds_secret(it));
    classes.sort_by_key(|it| truth(&it["is_default"]) != Some(true));
    if classes.len() > 1 {
        first.note(name, "Towline makes one storage class; put the others in an add-on");
    }
    let class = match classes.first() {
        Some(class) => {
            json!({"name": class["name"], "default": truth(&class["is_default"]) == Some(true), "parameters": class["parameters"]})
        }
        None if first.is_on("persistent_volumes_enabled") => {
            json!({"name": "cinder-csi", "default": false, "parameters": {"availability": "nova"}})
        }
        None => json!({"default": false}),
    };
    let set = class.as_object().into_iter().flatten().filter(|(_, value)| **value != Value::Null);
    set.for_each(|(key, value)| {
        draft.settings.put(["cloud", "openstack", "storageClass", key], value.clone(), first.origin(name))
    });
}
