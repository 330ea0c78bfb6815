//! A wire against a rustls client, whose records are another implementation's.

use prost::Message as _;
use rustls::crypto::cipher::{OutboundChunks, OutboundPlainMessage};
use rustls::{AlertDescription, ConnectionTrafficSecrets, ContentType, ProtocolVersion};

use super::test_peers::{Client, policy};
use crate::packed::PackedWire;
use crate::transport::{Fault, Policy, Wire};

const SEEDS: u64 = 150;

struct Link {
    rng: fastrand::Rng,
    policy: Policy,
    wire: Wire,
    /// The data that the wire has taken out of its records.
    received: Vec<u8>,
}

impl Link {
    /// The client's first data goes out right behind its `Finished`, and so may a `KeyUpdate`.
    fn open(seed: u64) -> (Self, Client) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut client = Client::new(&mut rng);
        let mut link = Self { rng, policy: policy(), wire: Wire::default(), received: Vec::new() };
        link.feed(&client.write(&[0])).unwrap();
        client.read(&link.output()).unwrap();
        if link.rng.bool() {
            client.rustls.refresh_traffic_keys().unwrap();
        }
        assert!(!link.wire.can_be_packed());
        link.feed(&client.write(&[])).unwrap();
        client.read(&link.output()).unwrap();
        assert!(link.wire.can_be_packed() && std::mem::take(&mut link.received) == [0]);
        (link, client)
    }

    /// Gives the wire `bytes` in pieces of any size. Between two, it may move to another process.
    fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let most = 1 << self.rng.u8(..16);
            let piece = bytes.split_off(..self.rng.usize(1..=most).min(bytes.len())).unwrap();
            let received = self.wire.receive(piece, &self.policy, true);
            self.received.extend_from_slice(&received.frames);
            received.fault.map_or(Ok(()), Err)?;
            self.maybe_move();
        }
        Ok(())
    }

    /// Takes all that the wire has to send. Some sends are recalled halfway.
    fn output(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some(piece) = self.wire.take_output() {
            let taken = if self.rng.bool() { piece.len() } else { self.rng.usize(..piece.len()) };
            out.extend_from_slice(&piece[..taken]);
            if taken == piece.len() {
                self.wire.handle_flushed()
            } else {
                self.wire.handle_recalled(piece[taken..].into())
            }
            self.maybe_move();
        }
        out
    }

    fn maybe_move(&mut self) {
        if self.wire.can_be_packed() && self.rng.u8(..4) == 0 {
            self.wire = PackedWire::decode(&self.wire.pack().encode_to_vec()[..]).unwrap().unpack().unwrap();
        }
    }

    fn data(&mut self) -> Vec<u8> {
        let most = 1 << self.rng.u8(..17);
        let mut data = vec![0; self.rng.usize(1..=most)];
        // Zeros at the end must not be taken for padding.
        let filled = self.rng.usize(..=data.len());
        self.rng.fill(&mut data[..filled]);
        data
    }
}

#[test]
fn both_directions_keep_their_bytes_through_splits_key_updates_recalls_and_moves() {
    for seed in 0..SEEDS {
        let ((mut link, mut client), mut up, mut down) = (Link::open(seed), Vec::new(), Vec::new());
        for _ in 0..20 {
            let data = link.data();
            match link.rng.u8(..5) {
                0 => client.rustls.refresh_traffic_keys().unwrap(),
                1 => assert!(!client.read(&link.output()).unwrap()),
                2 => {
                    down.extend_from_slice(&data);
                    link.wire.write_encoded(data.into());
                }
                _ => {
                    link.feed(&client.write(&data)).unwrap();
                    up.extend(data);
                }
            }
        }
        client.rustls.send_close_notify();
        link.feed(&[client.write(&[]), b"ignored".into()].concat()).unwrap();
        assert!(link.wire.has_ended() && link.received == up, "seed {seed}");
        link.wire.finish();
        assert!(client.read(&link.output()).unwrap() && client.plain == down, "seed {seed}");
        assert!(!link.wire.can_be_packed() && link.wire.buffered_bytes() == 0);
    }
}

#[test]
fn padding_of_any_length_is_taken_off() {
    for seed in 0..SEEDS {
        let (mut link, client) = Link::open(seed);
        let cipher = client.rustls.negotiated_cipher_suite().unwrap().tls13().unwrap().aead_alg;
        let (first_seq, secrets) = client.rustls.dangerous_extract_secrets().unwrap().tx;
        let (ConnectionTrafficSecrets::Aes128Gcm { key, iv }
        | ConnectionTrafficSecrets::Aes256Gcm { key, iv }
        | ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv }) = secrets
        else {
            panic!("an unknown cipher")
        };
        let (mut encrypter, mut up) = (cipher.encrypter(key, iv), Vec::<u8>::new());
        // The encrypter takes its first record for number 0, so it is given the earlier ones too.
        for seq in 0..first_seq + 5 {
            // rustls does not pad. It is given the true type and the padding as content, and the type 0 to append.
            let mut inner = link.data();
            inner.truncate((1 << 14) - 1);
            up.extend(inner.iter().filter(|_| seq >= first_seq));
            inner.push(ContentType::ApplicationData.into());
            inner.resize(if seq % 2 == 0 { 1 << 14 } else { link.rng.usize(inner.len()..=1 << 14) }, 0);
            let (typ, version) = (ContentType::Unknown(0), ProtocolVersion::TLSv1_2);
            let record =
                encrypter.encrypt(OutboundPlainMessage { typ, version, payload: OutboundChunks::Single(&inner) }, seq);
            if seq >= first_seq {
                link.feed(&record.unwrap().encode()).unwrap();
            }
        }
        assert!(link.received == up, "seed {seed}");
    }
}

#[test]
fn nothing_of_a_damaged_dropped_or_repeated_record_is_taken_and_the_client_is_told() {
    for seed in 0..SEEDS {
        let (mut link, mut client) = Link::open(seed);
        let [first, mut second, third] = [&b"first"[..], b"second", &[7; 17_000]].map(|data| client.write(data));
        match link.rng.u8(..4) {
            0 => second.clear(),
            1 => second = first.clone(),
            _ => {
                let at = link.rng.usize(..second.len());
                second[at] ^= 1 << link.rng.u8(..8);
            }
        }
        let fault = link.feed(&[first, second, third].concat()).unwrap_err();
        assert_eq!(link.received, b"first", "seed {seed}");
        link.wire.write_goodbye(fault);
        use AlertDescription::{BadRecordMac, RecordOverflow, UnexpectedMessage};
        let told = client.read(&link.output());
        assert!(matches!(told, Err(rustls::Error::AlertReceived(BadRecordMac | RecordOverflow | UnexpectedMessage))));
        assert!(client.plain.is_empty());
    }
}

#[test]
fn packed_secrets_are_not_printed() {
    let printed = format!("{:?}", Link::open(0).0.wire.pack());
    assert!(printed.contains("PackedTls { .. }"), "{printed}");
}
