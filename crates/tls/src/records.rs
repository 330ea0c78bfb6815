//! A server's side of the record protocol (5), with key updates (4.6.3) and alerts (6).

use aws_lc_rs::aead::{Aad, LessSafeKey};

use super::error::Error;
use super::keys::{Suite, TrafficKeys};

const HEADER_BYTES: usize = 5;
const TAG_BYTES: usize = 16;
/// A record adds a header, its content type and a tag to its content.
const OVERHEAD_BYTES: usize = HEADER_BYTES + 1 + TAG_BYTES;
pub(crate) const MAX_CONTENT_BYTES: usize = 1 << 14;
const MAX_CIPHERTEXT_BYTES: usize = MAX_CONTENT_BYTES + 256;
/// No key seals more records than this. AES-GCM is safe for 2^24.5 (5.5).
pub(crate) const RECORDS_PER_KEY: u64 = 1 << 23;

pub(crate) const ALERT: u8 = 21;
pub(crate) const HANDSHAKE: u8 = 22;
pub(crate) const APPLICATION_DATA: u8 = 23;

const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;

/// A `KeyUpdate` message: its type, its length, and a last byte of 0 that asks for no update in return.
pub(crate) const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const KEY_UPDATE_HEADER_BYTES: usize = 4;

/// A record without data costs time that no limit on frames sees, a key update most of all. So each adds this many
/// bytes to a debt, which records with data pay off. The debt allows 32 such records in a row.
const DEBT_PER_RECORD: u16 = 256;
const MAX_DEBT: u16 = 32 * DEBT_PER_RECORD;

/// One connection's records, in both directions.
pub struct Records {
    receiving: TrafficKeys,
    sending: TrafficKeys,
    /// Whether the peer has asked for a `KeyUpdate`, which must then precede the next data.
    owes_update: bool,
    /// How many bytes have come of a `KeyUpdate` that is split over several records.
    update_bytes: u8,
    debt: u16,
    may_open: bool,
    may_seal: bool,
}

/// All that is needed to go on with a connection: after its handshake, or in another process.
pub struct State<'a> {
    /// The number of the cipher suite.
    pub suite: u16,
    pub receiving: Direction<'a>,
    pub sending: Direction<'a>,
    pub owes_update: bool,
    pub update_bytes: u8,
}

/// A direction's traffic secret, and the sequence number of its next record.
pub struct Direction<'a> {
    pub secret: &'a [u8],
    pub seq: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// The peer has said that it will send no more.
    Closed,
}

impl Records {
    /// Returns `None` for an unknown suite, and for a state that no connection can have.
    pub fn new(State { suite, receiving, sending, owes_update, update_bytes }: State) -> Option<Self> {
        let suite = Suite::from_number(suite)?;
        if sending.seq >= RECORDS_PER_KEY || usize::from(update_bytes) > KEY_UPDATE_HEADER_BYTES {
            return None;
        }
        Some(Self {
            receiving: TrafficKeys::new(suite, receiving.secret, receiving.seq)?,
            sending: TrafficKeys::new(suite, sending.secret, sending.seq)?,
            owes_update,
            update_bytes,
            debt: 0,
            may_open: true,
            may_seal: true,
        })
    }

    /// Returns the state, unless the last alert has been sealed. If a copy that is made of it ever seals a record, this
    /// one must seal none from now on, since the two would use the same nonce.
    pub fn state(&self) -> Option<State<'_>> {
        self.may_seal.then(|| State {
            suite: self.sending.suite as u16,
            receiving: Direction { secret: self.receiving.secret(), seq: self.receiving.seq() },
            sending: Direction { secret: self.sending.secret(), seq: self.sending.seq() },
            owes_update: self.owes_update,
            update_bytes: self.update_bytes,
        })
    }

    /// Takes the whole records off the start of `bytes`, and appends their data to `plain`. The data before an error is
    /// appended too. After an error or the peer's close, nothing more is opened (6, 6.1).
    pub fn open(&mut self, bytes: &mut &[u8], plain: &mut Vec<u8>) -> Result<Flow, Error> {
        if !self.may_open {
            return Ok(Flow::Closed);
        }
        let result = self.open_all(bytes, plain);
        self.may_open = result == Ok(Flow::Open);
        result
    }

    /// Appends `plain` to `out`, as records. After `close` or `fail` it appends nothing.
    pub fn seal(&mut self, plain: &[u8], out: &mut Vec<u8>) {
        if plain.is_empty() || !self.may_seal {
            return;
        }
        out.reserve(plain.len() + plain.len().div_ceil(MAX_CONTENT_BYTES) * OVERHEAD_BYTES);
        let mut cipher = self.sending.cipher();
        for content in plain.chunks(MAX_CONTENT_BYTES) {
            // A key's last record is kept for the update, or for an alert.
            if self.owes_update || self.sending.seq() + 1 >= RECORDS_PER_KEY {
                seal_record(&mut self.sending, &cipher, HANDSHAKE, &KEY_UPDATE, out);
                self.sending.update();
                self.owes_update = false;
                cipher = self.sending.cipher();
            }
            seal_record(&mut self.sending, &cipher, APPLICATION_DATA, content, out);
        }
    }

    /// Appends a `close_notify` to `out`. Nothing is sealed afterwards.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.end_with(Some([WARNING, CLOSE_NOTIFY]), out);
    }

    /// Appends the alert for an error of `open`, if it has one. Nothing is sealed afterwards.
    pub fn fail(&mut self, error: Error, out: &mut Vec<u8>) {
        self.end_with(error.alert().map(|description| [FATAL, description]), out);
    }

    fn end_with(&mut self, alert: Option<[u8; 2]>, out: &mut Vec<u8>) {
        if let Some(alert) = alert.filter(|_| self.may_seal) {
            let cipher = self.sending.cipher();
            seal_record(&mut self.sending, &cipher, ALERT, &alert, out);
        }
        self.may_seal = false;
    }

    fn open_all(&mut self, bytes: &mut &[u8], plain: &mut Vec<u8>) -> Result<Flow, Error> {
        let mut cipher = None;
        while let Some(record) = take_record(bytes)? {
            let start = plain.len();
            let opened = {
                let cipher = cipher.get_or_insert_with(|| self.receiving.cipher());
                open_record(&mut self.receiving, cipher, record, plain)
            };
            let content_type = opened.inspect_err(|_| plain.truncate(start))?;
            if content_type == APPLICATION_DATA && plain.len() > start && self.update_bytes == 0 {
                self.debt = self.debt.saturating_sub(record.len() as u16);
                continue;
            }
            let content = plain.split_off(start);
            if self.handle_record_without_data(content_type, &content)? == Flow::Closed {
                return Ok(Flow::Closed);
            }
            // The record may have changed the key.
            cipher = None;
        }
        Ok(Flow::Open)
    }

    fn handle_record_without_data(&mut self, content_type: u8, content: &[u8]) -> Result<Flow, Error> {
        if self.update_bytes > 0 && content_type != HANDSHAKE {
            return Err(Error::Unexpected("a record interrupts a handshake message"));
        }
        match (content_type, content) {
            (APPLICATION_DATA, _) => {}
            (ALERT | HANDSHAKE, []) => return Err(Error::Unexpected("an alert or a handshake record is empty")),
            // The level of an alert says nothing that its description does not (6).
            (ALERT, [_, CLOSE_NOTIFY]) => return Ok(Flow::Closed),
            (ALERT, [_, USER_CANCELED]) => {}
            (ALERT, &[_, description]) => return Err(Error::Alert(description)),
            (ALERT, _) => return Err(Error::Malformed("an alert")),
            (HANDSHAKE, _) => self.handle_handshake(content)?,
            _ => return Err(Error::Unexpected("a record has an unknown content type")),
        }
        self.debt += DEBT_PER_RECORD;
        if self.debt > MAX_DEBT { Err(Error::Unexpected("too many records carry no data")) } else { Ok(Flow::Open) }
    }

    /// Takes a `KeyUpdate`, or a part of one. A server that asks for no certificate expects no other message (4.6).
    fn handle_handshake(&mut self, content: &[u8]) -> Result<(), Error> {
        let awaited = &KEY_UPDATE[usize::from(self.update_bytes)..KEY_UPDATE_HEADER_BYTES];
        let (header, body) = content.split_at(content.len().min(awaited.len()));
        if self.update_bytes == 0 && header[0] != KEY_UPDATE[0] {
            return Err(Error::Unexpected("a handshake message is not a KeyUpdate"));
        }
        if !awaited.starts_with(header) {
            return Err(Error::Malformed("a KeyUpdate"));
        }
        match *body {
            [] => self.update_bytes += header.len() as u8,
            [request @ (0 | 1)] => {
                self.receiving.update();
                self.owes_update |= request == 1;
                self.update_bytes = 0;
            }
            [_] => return Err(Error::UnknownRequest),
            _ => return Err(Error::Unexpected("a KeyUpdate does not end its record")),
        }
        Ok(())
    }
}

/// Returns the length of the record at the start of `bytes`, with its header, once that header has come.
pub fn record_length(bytes: &[u8]) -> Result<Option<usize>, Error> {
    let Some(&[_, _, _, high, low]) = bytes.first_chunk::<HEADER_BYTES>() else {
        return Ok(None);
    };
    match usize::from(u16::from_be_bytes([high, low])) {
        length @ ..=MAX_CIPHERTEXT_BYTES => Ok(Some(HEADER_BYTES + length)),
        _ => Err(Error::TooLong),
    }
}

/// Takes the first record off `bytes`, if it is whole. The version in its header is ignored (5.1).
fn take_record<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
    if bytes.first().is_some_and(|&outer_type| outer_type != APPLICATION_DATA) {
        return Err(Error::Unexpected("a record is not encrypted"));
    }
    Ok(record_length(bytes)?.and_then(|length| bytes.split_off(..length)))
}

/// Appends a record's content to `plain`, and returns its type (5.2, 5.4). After an error, what has been appended is not
/// authentic.
fn open_record(keys: &mut TrafficKeys, cipher: &LessSafeKey, record: &[u8], plain: &mut Vec<u8>) -> Result<u8, Error> {
    let ((header, ciphertext), start) = (record.split_at(HEADER_BYTES), plain.len());
    let nonce = keys.next_nonce().ok_or(Error::Unexpected("the sequence numbers have run out"))?;
    let (ciphertext, tag) = ciphertext.split_last_chunk::<TAG_BYTES>().ok_or(Error::Undecryptable)?;
    plain.resize(start + ciphertext.len(), 0);
    let inner = &mut plain[start..];
    cipher.open_separate_gather(nonce, Aad::from(header), ciphertext, tag, inner).or(Err(Error::Undecryptable))?;
    if inner.len() > MAX_CONTENT_BYTES + 1 {
        return Err(Error::TooLong);
    }
    let end = inner.iter().rposition(|&byte| byte != 0).ok_or(Error::Unexpected("a record is all padding"))?;
    let content_type = inner[end];
    plain.truncate(start + end);
    Ok(content_type)
}

/// Appends one record to `out`, without padding (5.2).
pub(crate) fn seal_record(
    keys: &mut TrafficKeys,
    cipher: &LessSafeKey,
    content_type: u8,
    content: &[u8],
    out: &mut Vec<u8>,
) {
    let [high, low] = ((content.len() + 1 + TAG_BYTES) as u16).to_be_bytes();
    let header = [APPLICATION_DATA, 3, 3, high, low];
    let nonce = keys.next_nonce().expect("a key is replaced long before its numbers run out");
    out.extend_from_slice(&header);
    let sealed = cipher.seal_out_of_place_append(nonce, Aad::from(header), content, &[content_type], out);
    sealed.expect("a record is far below the cipher's limit");
}
