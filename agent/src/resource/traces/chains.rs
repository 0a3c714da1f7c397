//! Chains that several programs share, each with entries of its own.

use towline_proto::SharedChains;

fn target(rule: &str) -> Option<&str> {
    rule.rsplit_once(" -j ")?.1.split(' ').next()
}

/// From the output of iptables-save, the input for iptables-restore.
pub fn removal(shared: &SharedChains, saved: &str) -> String {
    let saved = format!("\n{saved}");
    let section = saved.split("\n*").find(|it| it.lines().next() == Some(&shared.table)).unwrap_or_default();
    let declared: Vec<_> = section.lines().filter_map(|line| line.strip_prefix(':')?.split_once(' ')).collect();
    let is_added = |chain: &str| declared.iter().any(|(name, rest)| *name == chain && rest.starts_with('-'));
    let rules: Vec<_> = section.lines().filter_map(|line| line.strip_prefix("-A ")).collect();
    let chain_of = |rule: &str| rule.split(' ').next().unwrap_or_default().to_owned();

    let is_entry = |rule: &&str| chain_of(rule) == shared.entries;
    let is_marked = |rule: &&str| shared.marks.iter().any(|mark| rule.contains(mark));
    let mut deleted: Vec<&str> = rules.iter().copied().filter(is_entry).filter(is_marked).collect();
    let mut chains: Vec<&str> = deleted.iter().filter_map(|rule| target(rule)).filter(|it| is_added(it)).collect();
    chains.sort_unstable();
    chains.dedup();

    let common: Vec<&str> = shared.helpers.iter().chain([&shared.entries]).map(String::as_str).collect();
    let stays = |rule: &&str| !deleted.contains(rule) && !chains.contains(&&*chain_of(rule));
    let leads_there = |rule: &&str| target(rule).is_some_and(|it| common.contains(&it));
    let users: Vec<&str> = rules.iter().copied().filter(stays).filter(|it| is_entry(it) || leads_there(it)).collect();
    // The built-in chains lead there on behalf of whoever has an entry.
    if users.iter().all(|rule| !is_added(&chain_of(rule))) {
        deleted.extend(users);
        chains.extend(common.into_iter().filter(|it| is_added(it)));
    }
    if deleted.is_empty() && chains.is_empty() {
        return String::new();
    }
    let deletions = deleted.iter().map(|rule| format!("-D {rule}\n"));
    let [flushes, removals] = ["-F", "-X"].map(|verb| chains.iter().map(move |chain| format!("{verb} {chain}\n")));
    format!("*{}\n{}COMMIT\n", shared.table, deletions.chain(flushes).chain(removals).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "*nat\n:OUTPUT ACCEPT [0:0]\n:ALL - [0:0]\n:MARK - [0:0]\n:A - [0:0]\n:B - [0:0]\n\
        -A OUTPUT -j ALL\n-A OUTPUT -j RETURN\n-A ALL -p tcp --comment ours -j A\n-A ALL -p udp --comment ours -j A\n\
        -A ALL --comment theirs -j B\n-A A -j MARK\n-A B -j MARK\nCOMMIT\n";

    fn shared(marks: &[&str]) -> SharedChains {
        let marks = marks.iter().map(|&it| it.into()).collect();
        SharedChains { table: "nat".into(), entries: "ALL".into(), marks, helpers: vec!["MARK".into()] }
    }

    #[test]
    fn the_shared_chains_stay_while_another_program_has_an_entry() {
        let ours = "*nat\n-D ALL -p tcp --comment ours -j A\n-D ALL -p udp --comment ours -j A\n-F A\n-X A\nCOMMIT\n";
        assert_eq!(removal(&shared(&["ours"]), SAVED), ours);
        let all = removal(&shared(&["ours", "theirs"]), SAVED);
        assert!(all.ends_with("-D OUTPUT -j ALL\n-F A\n-F B\n-F MARK\n-F ALL\n-X A\n-X B\n-X MARK\n-X ALL\nCOMMIT\n"));
        assert_eq!(removal(&shared(&["ours"]), "*nat\n:OUTPUT ACCEPT [0:0]\nCOMMIT\n"), "");
    }
}
