//! Secrets never reach a template or the spec. Each is replaced by a seal, which says at most where it came from.

use towline_plan::spec::Reference;

/// No spec may hold a NUL, so a seal that went unnoticed would be refused.
pub const SEAL: &str = "\0";

pub fn is_sealed(text: &str) -> bool {
    text.contains(SEAL)
}

pub fn seal(reference: &Reference) -> String {
    format!("{SEAL}{}{SEAL}", reference.secret_name())
}

/// Where a secret comes from, if it is one whole environment variable or file.
pub fn reference(sealed: &str) -> Option<Reference> {
    let source = sealed.strip_prefix(SEAL)?.strip_suffix(SEAL).filter(|it| !is_sealed(it))?;
    let variable = source.strip_prefix("env:").map(|name| Reference::Env(name.into()));
    variable.or(source.strip_prefix("file:").map(|path| Reference::File(path.into())))
}

/// Whether a variable, key or flag of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let mut words = name.rsplit(['_', '-']);
    let mut next_is =
        |known: &[&str]| words.next().is_some_and(|it| known.iter().any(|word| word.eq_ignore_ascii_case(it)));
    let ends_with = |end: &str| {
        name.len().checked_sub(end.len()).and_then(|at| name.get(at..)).is_some_and(|it| it.eq_ignore_ascii_case(end))
    };
    // Keys with these are labels, kernel settings and the like.
    !name.contains(['/', '.'])
        && (name.starts_with("vault_")
            || ["password", "passwd", "passphrase", "secret", "token", "apikey"].into_iter().any(ends_with)
            || match next_is(&["key"]) {
                true => next_is(&["secret", "private", "access", "api", "certificate", "encryption"]),
                false => ["_pass", "_pw", "_pwd", "_credentials"].into_iter().any(ends_with),
            })
}

/// A seal, a private key, or a URL with credentials or a signed query.
pub fn is_secret_text(text: &str) -> bool {
    let is_secret_url = |rest: &str| {
        let url = rest.split(char::is_whitespace).next().unwrap_or_default();
        let mut keys = url.split(['?', '&']).skip(1).filter_map(|pair| Some(pair.split_once('=')?.0));
        url.contains('@')
            || keys.any(|key| {
                is_secret_name(key) || key.to_lowercase().contains("sig") || ["key", "auth", "code"].contains(&key)
            })
    };
    is_sealed(text) || text.contains("PRIVATE KEY-----") || text.split("://").skip(1).any(is_secret_url)
}
