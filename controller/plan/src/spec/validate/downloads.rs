//! Where artifacts and images come from.

use super::{
    Faults,
    syntax::{is_authority, is_lower_case, is_made_of, is_word},
};
use crate::spec::{KeyPath, Spec, report::quote};

pub fn check(spec: &Spec, faults: &mut Faults) {
    let (downloads, at) = (&spec.downloads, KeyPath::new(["downloads"]));
    if let Some(mirror) = &downloads.mirror {
        base_url(at.join("mirror"), mirror, faults);
    }
    for (index, row) in downloads.artifacts.iter().enumerate() {
        if let Some(address) = &row.url {
            url(at.join("artifacts").join(index).join("url"), address, faults);
        }
    }
    for (key, image) in [("pause", &downloads.images.pause), ("coredns", &downloads.images.coredns)] {
        if image.as_deref().is_some_and(|image| !is_image(image)) {
            let fix = "write it like registry.example.com/pause:3.10, with no scheme";
            faults.add(at.join("images").join(key), "this is not an image reference", fix);
        }
    }
    for (name, registry) in &spec.registries {
        let at = KeyPath::new(["registries", name]);
        // It becomes a directory under containerd's certs.d.
        if name != "_default" && !(name.len() <= 255 && is_authority(name)) {
            let fix = "write `host` or `host:port` as images spell it, or `_default`";
            faults.add(at.clone(), format!("{} is not a registry's name", quote(name)), fix);
        }
        for (index, mirror) in registry.mirrors.iter().enumerate() {
            base_url(at.join("mirrors").join(index), mirror, faults);
        }
    }
}

/// No message shows the address, since it may hold a password.
fn url(at: KeyPath, text: &str, faults: &mut Faults) {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    let authority = rest.and_then(|rest| rest.split(['/', '?', '#']).next()).unwrap_or_default();
    if authority.contains('@') {
        let problem = "this URL holds credentials, which would show in plans and logs";
        faults.reject(at, problem, "use a server that needs none");
    } else if !is_authority(authority) || !is_made_of(text, "-._~:/?#[]@!$&'()*+,;=%") {
        let fix = "write it like https://mirror.example.com/path, with %20 for a blank";
        faults.reject(at, "this is not an http or https URL", fix);
    }
}

fn base_url(at: KeyPath, text: &str, faults: &mut Faults) {
    url(at.clone(), text, faults);
    if text.contains(['?', '#']) {
        faults.add(at, "paths are appended to this URL", "remove the part from `?` or `#` on");
    }
}

/// `[registry/]path[:tag][@sha256:digest]`
pub fn is_image(text: &str) -> bool {
    let (text, digest) = text.split_once("@sha256:").map_or((text, None), |(a, b)| (a, Some(b)));
    let (name, tag) = match text.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, tag),
        _ => (text, "latest"),
    };
    let path = match name.split_once('/') {
        Some((registry, path)) if is_authority(registry) => path,
        _ => name,
    };
    let is_hex = |text: &str| text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    name.len() <= 255
        && path.split('/').all(|part| is_word(part, "-_.") && is_lower_case(part))
        && (tag.len() <= 128 && is_made_of(tag, "-_.") && !tag.starts_with(['-', '.']))
        && digest.is_none_or(|digest| digest.len() == 64 && is_hex(digest))
}
