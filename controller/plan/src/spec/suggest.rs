//! Guesses at the word that an operator meant.

use std::collections::HashMap;

/// Drops the differences of case and separators.
pub fn fold(word: &str) -> String {
    word.chars().filter(|c| !"-_ ".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// The nearest of a few fixed words, if it is near enough to be a slip.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = fold(word);
    let near = known.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        let allowed = if folded.len() < 6 { 1 } else { 2 };
        let distance = (word.len().abs_diff(folded.len()) <= allowed).then(|| strsim::osa_distance(&word, &folded))?;
        (distance <= allowed).then_some((distance, candidate))
    });
    near.min().map(|(_, candidate)| candidate)
}

/// Like [`closest`], and also knows what Kubespray and kubeadm call the spec's keys.
pub fn key<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let folded = fold(word);
    let meant = match folded.as_str() {
        "ip" | "ansiblehost" => "address",
        "role" | "roles" => "groups",
        "hosts" if known.clone().any(|key| key == "nodes") => "nodes",
        "networking" => "network",
        "podcidr" => "podSubnet",
        "servicecidr" => "serviceSubnet",
        "certsans" => "extraNames",
        other => ["extra", "kube"].iter().find_map(|it| other.strip_prefix(it)).unwrap_or(other),
    };
    closest(word, known.clone()).or_else(|| closest(meant, known))
}

/// Finds words one slip apart among any number of them, in a time that does not depend on that number:
/// two such words are equal once each has lost at most one letter.
pub struct Index<'a>(HashMap<String, &'a str>);

impl<'a> Index<'a> {
    pub fn new(known: impl Iterator<Item = &'a str>) -> Self {
        Self(known.flat_map(|word| shortenings(word).into_iter().map(move |it| (it, word))).collect())
    }

    pub fn near(&self, word: &str) -> Option<&'a str> {
        shortenings(word).iter().find_map(|it| self.0.get(it).copied())
    }
}

/// Digits stay, since `rack1` and `rack2` differ on purpose. So do very short words.
fn shortenings(word: &str) -> Vec<String> {
    let letters: Vec<char> = fold(word).chars().collect();
    let whole = String::from_iter(&letters);
    let shorter = (0..letters.len())
        .filter(|&at| letters.len() > 2 && !letters[at].is_ascii_digit())
        .map(|at| letters[..at].iter().chain(&letters[at + 1..]).collect());
    std::iter::once(whole).chain(shorter).collect()
}
