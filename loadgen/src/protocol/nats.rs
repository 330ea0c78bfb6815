//! The NATS client protocol, and as much of JetStream's API as a stream and its consumers need.
//!
//! A user subscribes to `to.USER`, and to `re.USER` for JetStream's answers. A stored message is published to
//! `RUN.USER`, which the stream named `RUN` takes in.

use ringgate_protocol::Id;
use ringgate_protocol::framing::MAX_FRAME_BYTES;
use serde_json::json;

use super::{Ending, JetStream, Notice, Packet, Template};
use crate::names::Names;

pub const PONG: &[u8] = b"PONG\r\n";

/// Without `headers`, the server leaves out those that it adds to a republished message.
const CONNECT: &str = "CONNECT {\"verbose\":false,\"pedantic\":false,\"echo\":true}\r\n";
const PING: &str = "PING\r\n";
/// The id of the subscription to answers.
const ANSWERS: &str = "0";
/// The bound on a line is generous, because an `INFO` line lists all addresses of a cluster.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Returns all commands of a login at once. The server accepts them before its `INFO` has been read.
pub fn login(names: &Names, user: &Id, channel: Option<&Id>, jetstream: Option<JetStream>) -> Vec<u8> {
    let channel = channel.map(|channel| format!("SUB to.{channel} 2\r\n")).unwrap_or_default();
    let (answers, stream) = (format!("re.{user}"), &names.run);
    let last_step = match jetstream {
        None => PING.into(),
        Some(JetStream::Republish) => format!("SUB {answers} {ANSWERS}\r\n{PING}"),
        Some(JetStream::Consumers) => {
            let config = json!({
                "durable_name": user.as_str(),
                "filter_subject": format!("{stream}.{user}"),
                "deliver_subject": format!("to.{user}"),
                "ack_policy": "explicit",
            });
            let body = json!({"stream_name": stream, "config": config}).to_string();
            request(&format!("CONSUMER.DURABLE.CREATE.{stream}.{user}"), &answers, &body)
        }
    };
    format!("{CONNECT}SUB to.{user} 1\r\n{channel}{last_step}").into()
}

/// Returns the commands that create the run's stream. They are sent on a connection of their own.
pub fn make_stream(names: &Names, delivery: JetStream) -> Vec<u8> {
    let (stream, subjects) = (&names.run, format!("{}.>", names.run));
    let mut config = json!({"name": stream, "subjects": [subjects], "storage": "file"});
    if delivery == JetStream::Republish {
        config["republish"] = json!({"src": subjects, "dest": "to.>"});
    }
    lone_request(names, "STREAM.CREATE", &config.to_string())
}

pub fn delete_stream(names: &Names) -> Vec<u8> {
    lone_request(names, "STREAM.DELETE", "")
}

pub fn signal(names: &Names, to: &Id, size: usize) -> Template {
    Template::new(names, format!("PUB to.{to} {size}\r\n").as_bytes(), size, b"\r\n")
}

/// Returns the template of a stored message. A client's answers come in order, so all share one reply subject; a new
/// one each time would slow the server.
pub fn stored_message(names: &Names, size: usize) -> Template {
    let (stream, user) = (&names.run, names.user(0));
    Template::new(names, format!("PUB {stream}.{user} re.{user} {size}\r\n").as_bytes(), size, b"\r\n")
}

pub fn ack(subject: &[u8]) -> Vec<u8> {
    [b"PUB ", subject, b" 0\r\n\r\n"].concat()
}

/// Hands each whole packet in `bytes` to `each`, and leaves the incomplete rest in `bytes`.
pub fn read(bytes: &mut &[u8], each: &mut impl FnMut(Packet)) -> Result<(), Ending> {
    let mut rest = *bytes;
    while let Some(line) = take_line(&mut rest)? {
        if let Some(words) = line.strip_prefix(b"MSG ") {
            let (subscription, ack_to, size) = split_words(words).ok_or_else(|| broken("a MSG line is malformed"))?;
            let Some(body) = rest.split_off(..size + 2) else {
                break;
            };
            let body = body.strip_suffix(b"\r\n").ok_or_else(|| broken("a message is longer than it says"))?;
            let is_answer = subscription == ANSWERS.as_bytes();
            each(if is_answer { Packet::Notice(answer(body)) } else { Packet::Message { body, ack_to } });
        } else if let Some(notice) = read_control(line)? {
            each(Packet::Notice(notice));
        }
        *bytes = rest;
    }
    Ok(())
}

fn request(call: &str, answers: &str, body: &str) -> String {
    format!("SUB {answers} {ANSWERS}\r\nPUB $JS.API.{call} {answers} {}\r\n{body}\r\n", body.len())
}

fn lone_request(names: &Names, call: &str, body: &str) -> Vec<u8> {
    let stream = &names.run;
    [CONNECT, &request(&format!("{call}.{stream}"), &format!("re.{stream}"), body)].concat().into()
}

/// Finds the next line, without its line ending. Returns `None` until the line is whole.
#[inline]
fn take_line<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Ending> {
    if !matches!(bytes.first(), None | Some(b'M' | b'P' | b'I' | b'+' | b'-')) {
        return Err(not_nats());
    }
    match memchr::memchr(b'\n', bytes) {
        Some(end) => Ok(bytes.split_off(..=end).map(|line| &line[..end - 1])),
        None if bytes.len() > MAX_LINE_BYTES => Err(not_nats()),
        None => Ok(None),
    }
}

/// The subscription, the subject to answer to and the size, from `SUBJECT SID [REPLY-TO] SIZE`.
#[inline]
fn split_words(words: &[u8]) -> Option<(&[u8], &[u8], usize)> {
    // The words are read from the back, so that the subject, which is the longest, is never scanned.
    let mut words = words.rsplit(|&byte| byte == b' ');
    let size = words.next()?.iter().try_fold(0, |size: usize, digit| {
        Some(size * 10 + char::from(*digit).to_digit(10)? as usize).filter(|&size| size <= MAX_FRAME_BYTES)
    })?;
    match words.next()? {
        subscription @ [_] => Some((subscription, &[], size)),
        reply_to => Some((words.next()?, reply_to, size)),
    }
}

fn read_control(line: &[u8]) -> Result<Option<Notice>, Ending> {
    match line {
        b"PING" => Ok(Some(Notice::Ping)),
        b"PONG" => Ok(Some(Notice::Confirmed)),
        _ if line.starts_with(b"INFO ") || line == b"+OK" => Ok(None),
        _ if line.starts_with(b"-ERR ") => {
            let why = format!("NATS said {}", String::from_utf8_lossy(line));
            // NATS says "Violation" in errors of authorization, permissions and payload size, which another try would
            // not mend.
            Err(if why.contains("Violation") { Ending::Mismatch(why) } else { Ending::Lost(why) })
        }
        _ => Err(not_nats()),
    }
}

fn answer(body: &[u8]) -> Notice {
    if memchr::memmem::find(body, b"\"error\":").is_none() {
        return Notice::Answer(Ok(()));
    }
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    Notice::Answer(Err(body["error"]["description"].as_str().unwrap_or("no reason was given").into()))
}

fn not_nats() -> Ending {
    Ending::Mismatch("the answer is not NATS; check --target and --protocol".into())
}

fn broken(how: &str) -> Ending {
    Ending::Garbled(format!("this breaks the NATS protocol: {how}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::tests::read_in_pieces;

    #[test]
    fn packets_are_read_however_they_are_cut() {
        let bytes = b"INFO {}\r\nPONG\r\nMSG to.a 1 4\r\n\r\n\r\n\r\nPING\r\nMSG s.a 1 $JS.ACK.1 0\r\n\r\n\
            MSG re.a 0 9\r\n{\"seq\":1}\r\nMSG re.a 0 32\r\n{\"error\":{\"description\":\"full\"}}\r\n";
        let packets = [
            Packet::Notice(Notice::Confirmed),
            Packet::Message { body: b"\r\n\r\n", ack_to: b"" },
            Packet::Notice(Notice::Ping),
            Packet::Message { body: b"", ack_to: b"$JS.ACK.1" },
            Packet::Notice(Notice::Answer(Ok(()))),
            Packet::Notice(Notice::Answer(Err("full".into()))),
        ];
        assert_eq!(read_in_pieces(bytes, &packets, |bytes, mut each| read(bytes, &mut each)), Ok(()));
    }

    #[test]
    fn what_is_not_nats_ends_the_connection() {
        let ending = |mut bytes: &[u8]| read(&mut bytes, &mut |_| {}).unwrap_err();
        for line in ["MSG a 1 x\r\n", "MSG a 1 99999999999999999999999\r\n", "MSG 1\r\n", "MSG a 1 1\r\nabc"] {
            assert!(matches!(ending(line.as_bytes()), Ending::Garbled(_)), "{line}");
        }
        assert!(matches!(ending(b"-ERR 'Authorization Violation'\r\n"), Ending::Mismatch(_)));
        assert!(matches!(ending(b"-ERR 'Slow Consumer'\r\n"), Ending::Lost(_)));
        assert_eq!([ending(b"\0\0\0\x05"), ending(b"M\n"), ending(&[b'I'; 70_000])], [(); 3].map(|()| not_nats()));
    }
}
