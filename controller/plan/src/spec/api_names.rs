//! The names that every API server answers to.

use std::{collections::HashSet, net::IpAddr};

use super::Spec;

impl Spec {
    /// DNS names in lower case and IP addresses in their usual form, each once, Towline's own first.
    pub fn api_names(&self) -> Vec<String> {
        let in_cluster = format!("kubernetes.default.svc.{}", self.network.dns_domain);
        let service = self.network.api_address().to_string();
        let own = ["localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"];
        let external = self.api.endpoint.iter().map(|it| &it.host).chain(&self.api.extra_names);
        let mut seen = HashSet::new();
        own.into_iter()
            .chain([&*in_cluster, "127.0.0.1", &*service])
            .chain(external.map(String::as_str))
            .map(|name| match name.parse::<IpAddr>() {
                Ok(address) => address.to_canonical().to_string(),
                Err(_) => name.to_ascii_lowercase(),
            })
            .filter(|name| seen.insert(name.clone()))
            .collect()
    }
}
