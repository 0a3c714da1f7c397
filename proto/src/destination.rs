//! The text form of a destination: `HOST:PORT,HOST:PORT/PIN`. It holds no secret.

use std::{fmt, str::FromStr};

use crate::{Destination, Digest};

#[derive(Debug, thiserror::Error)]
#[error("that is not a whole destination; copy all of what `towline move destination` printed")]
pub struct BadDestination;

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.controllers.join(","), self.pin)
    }
}

impl FromStr for Destination {
    type Err = BadDestination;

    fn from_str(text: &str) -> Result<Self, BadDestination> {
        let (addresses, pin) = text.trim().split_once('/').ok_or(BadDestination)?;
        let controllers: Vec<_> = addresses.split(',').map(String::from).collect();
        let whole = pin.parse::<Digest>().is_ok() && controllers.iter().all(|address| address.contains(':'));
        whole.then(|| Self { controllers, pin: pin.into() }).ok_or(BadDestination)
    }
}

#[test]
fn a_destination_reads_back_and_is_refused_if_cut() {
    let destination = Destination { controllers: vec!["a:1".into(), "10.0.0.1:2".into()], pin: Digest::of("").into() };
    let text = destination.to_string();
    assert_eq!(format!(" {text}\r\n").parse::<Destination>().unwrap(), destination);
    assert!((0..text.len()).all(|end| text[..end].parse::<Destination>().is_err()));
}
