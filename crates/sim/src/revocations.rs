//! A plain model of revocation: which of the tokens that the devices hold must no longer work.
//!
//! A revocation goes by the time in a token. So the model says nothing of a token that was issued before the last step of
//! the clock, or before a restore.

use std::collections::{BTreeMap, BTreeSet};

use ringgate_core::ledger::{DeviceKey, Holder, Scope};
use ringgate_protocol::wire::Code;

use super::history::Tag;

#[derive(Default)]
pub struct Revocations {
    tokens: BTreeMap<DeviceKey, Token>,
    /// Every revocation that the backend has ever asked for, confirmed or not.
    asked: BTreeSet<Holder>,
}

struct Token {
    issued_ms: u64,
    /// When the backend heard that the token no longer logs in. No token here names a device, so revoking any device
    /// does that.
    barred_ms: Option<u64>,
    /// The first message that was handed over after the backend heard that this very device is revoked.
    first_withheld: Option<Tag>,
}

impl Revocations {
    pub fn issue(&mut self, key: &DeviceKey, now_ms: u64) {
        self.tokens.insert(key.clone(), Token { issued_ms: now_ms, barred_ms: None, first_withheld: None });
    }

    pub fn forget_tokens(&mut self) {
        self.tokens.clear();
    }

    pub fn ask(&mut self, holder: Holder) {
        self.asked.insert(holder);
    }

    pub fn asked(&self) -> impl Iterator<Item = &Holder> {
        self.asked.iter()
    }

    pub fn confirm(&mut self, holder: &Holder, asked_ms: u64, now_ms: u64, next_tag: Tag) {
        for (key, token) in &mut self.tokens {
            if key.user == holder.user && token.issued_ms <= asked_ms {
                token.barred_ms.get_or_insert(now_ms);
                if holder.scope.concerns(&key.device) {
                    token.first_withheld.get_or_insert(next_tag);
                }
            }
        }
    }

    pub fn check_welcome(&self, key: &DeviceKey, connected_ms: u64) {
        let barred_ms = self.tokens.get(key).and_then(|token| token.barred_ms);
        assert!(barred_ms.is_none_or(|ms| ms >= connected_ms), "revocation: {key:?} logs in with a revoked token");
    }

    pub fn check_message(&self, key: &DeviceKey, tag: Tag) {
        let first_withheld = self.tokens.get(key).and_then(|token| token.first_withheld);
        assert!(first_withheld.is_none_or(|first| tag < first), "revocation: {key:?} still gets message {tag}");
    }

    /// Only the devices that a revocation names are told `REVOKED`.
    pub fn check_goodbye(&self, key: &DeviceKey, code: Code) {
        let mut of_user = self.asked.iter().filter(|holder| holder.user == key.user);
        let has_cause = match code {
            Code::Revoked => of_user.any(|holder| holder.scope.concerns(&key.device)),
            _ => of_user.any(|holder| holder.scope != Scope::User),
        };
        assert!(has_cause, "revocation: {key:?} is told {code:?} for no reason");
    }

    pub fn is_revoked(&self, key: &DeviceKey) -> bool {
        self.tokens.get(key).is_some_and(|token| token.first_withheld.is_some())
    }
}
