//! Host patterns: `web[01:20]`, `db-[a:f:2]`, `host:2222`, `[fd00::1]:2222`.

use std::{net::Ipv6Addr, sync::Arc};

use anyhow::{Context, Result, bail, ensure};

use crate::limits::{MAX_HOSTS, MAX_NAME_BYTES};

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The names that a pattern stands for. Its port is SSH's, so it is dropped.
pub fn expand(pattern: &str) -> Result<Vec<Arc<str>>> {
    ensure!(pattern.len() <= MAX_NAME_BYTES, "a host's name is longer than the limit of {MAX_NAME_BYTES} bytes");
    let mut rest = without_port(pattern);
    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let (range, tail) = tail.split_once(']').context("a host range lacks its `]`")?;
        let items = items(range).with_context(|| format!("cannot expand the hosts {pattern:?}"))?;
        ensure!(names.len() * items.len() <= MAX_HOSTS, "{pattern:?} is more than the limit of {MAX_HOSTS} hosts");
        names = names.iter().flat_map(|name| items.iter().map(move |item| format!("{name}{head}{item}"))).collect();
        rest = tail;
    }
    Ok(names.into_iter().map(|name| (name + rest).into()).collect())
}

fn without_port(pattern: &str) -> &str {
    match pattern.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && pattern.parse::<Ipv6Addr>().is_err() => {
            let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            bracketed.filter(|it| it.parse::<Ipv6Addr>().is_ok() || !it.contains(':')).unwrap_or(host)
        }
        _ => pattern,
    }
}

/// At most one more than the limit.
fn items(range: &str) -> Result<Vec<String>> {
    let (first, last, step) = match *range.split(':').collect::<Vec<_>>() {
        [first, last] => (first, last, Some(1)),
        [first, last, step] => (first, last, step.parse().ok().filter(|&it: &usize| it > 0)),
        _ => bail!("write a range as [first:last] or [first:last:step]"),
    };
    let step = step.context("the step must be a whole number above 0")?;
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    if let (Some(first), Some(last)) = (letter(first), letter(last)) {
        ensure!(first <= last, "the range runs backwards");
        return Ok(LETTERS[first..=last].chars().step_by(step).map(String::from).collect());
    }
    let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
    ensure!(width == 0 || last.len() == width, "with leading zeros, both ends must have as many digits");
    let (Ok(first), Ok(last)) = (if first.is_empty() { Ok(0) } else { first.parse::<u64>() }, last.parse()) else {
        bail!("both ends must be numbers, or single letters");
    };
    ensure!(first <= last, "the range runs backwards");
    Ok((first..=last).step_by(step).take(MAX_HOSTS + 1).map(|number| format!("{number:0width$}")).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_expand_as_in_ansible() {
        for (pattern, names) in [
            ("w[08:10].a:22", "w08.a w09.a w10.a"),
            ("r[a:e:2]-[:1]", "ra-0 ra-1 rc-0 rc-1 re-0 re-1"),
            ("[1:2]:22", "1 2"),
            ("fd00::1", "fd00::1"),
            ("[fd00::1]:22", "fd00::1"),
        ] {
            assert_eq!(super::expand(pattern).unwrap().join(" "), names);
        }
    }
}
