//! The text form of a join token.

use std::str::FromStr;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use prost::Message;

use crate::JoinToken;

/// Names the format's version, and lets secret scanners spot a token.
const PREFIX: &str = "towline1.";

/// Says nothing of the text, which may be most of a secret.
#[derive(Debug, thiserror::Error)]
#[error("that is not a whole join token; copy all of what `towline token create` printed, from `{PREFIX}` on")]
pub struct BadToken;

impl JoinToken {
    pub fn reveal(&self) -> String {
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }
}

impl FromStr for JoinToken {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        // Mail and terminals wrap long lines, and editors add byte-order marks.
        let text: String = text.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}').collect();
        let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX).ok_or(BadToken)?).map_err(|_| BadToken)?;
        let token = Self::decode(&*bytes).map_err(|_| BadToken)?;
        let whole = !token.controllers.is_empty() && token.pin.len() == 32 && !token.secret.is_empty();
        whole.then_some(token).ok_or(BadToken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        JoinToken { controllers: vec!["10.0.0.1:7443".into()], pin: vec![7; 32], id: "a1".into(), secret: "s3".into() }
    }

    #[test]
    fn a_token_survives_wrapping_and_line_endings() {
        let text = token().reveal();
        let saved = format!("\u{feff}{}\r\n  {}\r\n", &text[..40], &text[40..]);
        assert_eq!(saved.parse::<JoinToken>().unwrap(), token());
    }

    #[test]
    fn a_token_cut_anywhere_is_refused() {
        let text = token().reveal();
        assert!((0..text.len()).all(|end| text[..end].parse::<JoinToken>().is_err()));
    }
}
