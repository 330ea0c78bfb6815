//! Session tickets whose keys come of the certificate's private key and the time. Every process with that private key
//! can open them, so they outlive an upgrade and a restart, and hold across a fleet, with nothing stored or exchanged.
//!
//! That is safe for TLS 1.3 alone. There a resumed session has a new key exchange, so a ticket's secret decrypts no
//! traffic. It only lets one pose as the server, which the private key does anyway. A ticket of TLS 1.2 contains the
//! secret of its session's traffic, and must never be sealed here.
//!
//! A ticket is the number of its period, a random salt, and its content under AES-256-GCM. The period and the salt give
//! each ticket a key of its own.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};

/// A ticket shows when it was made only this roughly, so that an observer cannot match it to a handshake.
const PERIOD_S: u64 = 6 * 3600;
/// How many periods after its own a ticket is accepted.
const PERIODS_KEPT: u64 = 27;
/// A ticket is accepted for at least this long, and for under the seven days that RFC 8446 allows. Connections last for
/// days, and get their tickets only at the start.
pub const TICKET_LIFETIME_S: u32 = (PERIODS_KEPT * PERIOD_S) as u32;
const PERIOD_BYTES: usize = size_of::<u64>();
const HEADER_BYTES: usize = PERIOD_BYTES + 16;

#[derive(Debug)]
pub struct TicketKeys(Prk);

impl TicketKeys {
    pub fn new(private_key: &[u8]) -> Self {
        Self(Salt::new(HKDF_SHA256, b"ringgate TLS 1.3 tickets").extract(private_key))
    }

    pub fn seal(&self, content: &[u8], unix_s: u64) -> Option<Vec<u8>> {
        let mut header = [0; HEADER_BYTES];
        header[..PERIOD_BYTES].copy_from_slice(&(unix_s / PERIOD_S).to_be_bytes());
        aws_lc_rs::rand::fill(&mut header[PERIOD_BYTES..]).ok()?;
        let (cipher, nonce) = self.cipher(&header)?;
        let mut ticket = [&header, content].concat();
        let tag = cipher.seal_in_place_separate_tag(nonce, Aad::empty(), &mut ticket[HEADER_BYTES..]).ok()?;
        ticket.extend_from_slice(tag.as_ref());
        Some(ticket)
    }

    /// Returns the content of a ticket that is authentic and has not expired. A ticket of the next period is accepted
    /// too, since it may come from a gateway whose clock is a little ahead.
    pub fn open(&self, ticket: &[u8], unix_s: u64) -> Option<Vec<u8>> {
        let (header, sealed) = ticket.split_first_chunk::<HEADER_BYTES>()?;
        let (period, now) = (u64::from_be_bytes(*header.first_chunk()?), unix_s / PERIOD_S);
        if !(now.saturating_sub(PERIODS_KEPT)..=now + 1).contains(&period) {
            return None;
        }
        let ((cipher, nonce), mut content) = (self.cipher(header)?, sealed.to_vec());
        let length = cipher.open_in_place(nonce, Aad::empty(), &mut content).ok()?.len();
        content.truncate(length);
        Some(content)
    }

    /// The key seals one ticket only, so its nonce can be fixed.
    fn cipher(&self, header: &[u8; HEADER_BYTES]) -> Option<(LessSafeKey, Nonce)> {
        let key = self.0.expand(&[header], &AES_256_GCM).ok()?.into();
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }
}
