//! Installing clusters. An install is slow, so each test makes one cluster and runs many checks on it.
#![cfg(test)]

/// Runs checks in order. A failure panics, which has the lab print its logs.
macro_rules! check {
    ($subject:expr => $($check:path),+ $(,)?) => {$(
        eprintln!("check: {}", stringify!($check));
        $check($subject).unwrap_or_else(|error| panic!("{}: {error:#}", stringify!($check)));
    )+};
}

mod five_hosts;
mod one_host;
mod separate_etcd;
mod support;
