//! Reads a client's frame from JSON.
//!
//! The generated reader takes the usual spellings. Protobuf's mapping allows more: `null` for any field, and `1.0` or `1e3`
//! for a whole number. So a frame that the reader refuses is respelled by the schema, and read once more.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use ringgate_protocol::wire::{self, ClientFrame, Code, Problem};
use serde_json::value::RawValue;

static MESSAGES: LazyLock<Vec<DescriptorProto>> =
    LazyLock::new(|| FileDescriptorSet::decode(wire::SCHEMA).expect("the build wrote it").file.remove(0).message_type);

/// The fields of an object, with their values as they were written.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub fn read_frame(payload: &[u8]) -> Result<ClientFrame, Problem> {
    let payload = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload);
    serde_json::from_slice(payload).or_else(|_| {
        let fields = serde_json::from_slice(payload).map_err(|error| bad_json("", &unquoted(&error.to_string())))?;
        let respelled = respell_message("ClientFrame", &fields, "")?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&respelled))
            .map_err(|error| bad_json(error.path().to_string().trim_matches('.'), &cause(error.inner())))
    })
}

/// Unknown fields are left out, so no `path` holds a name that the client made up.
fn respell_message(name: &str, fields: &Fields, path: &str) -> Result<String, Problem> {
    let message = MESSAGES.iter().find(|message| message.name() == name).expect("it is in the schema");
    let mut members = Vec::new();
    for (key, value) in fields.iter().filter(|(_, value)| value.get() != "null") {
        if let Some(field) = message.field.iter().find(|field| is_named(field, key)) {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            members.push(format!("\"{key}\":{}", respell_value(field, value.get(), &path)?));
        }
    }
    Ok(format!("{{{}}}", members.join(",")))
}

/// A value that is not understood stays as it is, for the reader to say what is wrong with it.
fn respell_value(field: &FieldDescriptorProto, json: &str, path: &str) -> Result<String, Problem> {
    let up_to = |most: u64| {
        let number = whole_number(json.trim_matches('"')).filter(|&number| number <= most);
        number.ok_or_else(|| bad_json(path, &format!("expected a whole number from 0 to {most}")))
    };
    Ok(match field.r#type() {
        _ if field.label() == Label::Repeated => json.into(),
        Type::Uint32 | Type::Fixed32 => up_to(u32::MAX.into())?.to_string(),
        Type::Uint64 | Type::Fixed64 => up_to(u64::MAX)?.to_string(),
        // Android and Ruby wrap base64 in lines.
        Type::Bytes => json.replace("\\r", "").replace("\\n", ""),
        Type::Message => match serde_json::from_str(json) {
            Ok(fields) => respell_message(field.type_name().rsplit('.').next().unwrap_or_default(), &fields, path)?,
            Err(_) => return Err(bad_json(path, "expected an object")),
        },
        _ => json.into(),
    })
}

fn is_named(field: &FieldDescriptorProto, key: &str) -> bool {
    key == field.name() || key == field.json_name()
}

/// Works on the digits, since a float has too few bits for every 64-bit number.
fn whole_number(text: &str) -> Option<u64> {
    let (is_negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, exponent) = ([whole, fraction].concat(), i64::from(exponent.parse::<i32>().ok()?));
    if whole.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some(0);
    }
    let zeros = u32::try_from(exponent + whole.len() as i64 - significant.len() as i64).ok()?;
    significant.parse::<u64>().ok()?.checked_mul(10_u64.checked_pow(zeros)?).filter(|_| !is_negative)
}

/// The line and the column are left out, since they are those of the respelled text.
fn cause(error: &serde_json::Error) -> String {
    let text = unquoted(&error.to_string());
    match text.rsplit_once(" at line ").map_or(&text[..], |(cause, _)| cause) {
        cause if cause.contains("hex escape") => "the text is cut inside a character, such as an emoji".into(),
        cause => cause.into(),
    }
}

/// serde quotes the text that it did not expect. That may be a token, and reasons are logged.
fn unquoted(error: &str) -> String {
    match (error.split_once(" \""), error.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => [before, after].concat(),
        _ => error.into(),
    }
}

fn bad_json(path: &str, cause: &str) -> Problem {
    let place = if path.is_empty() { String::new() } else { format!(" in {path}") };
    Problem::new(Code::BadFrame, format!("bad JSON{place}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<ClientFrame, String> {
        read_frame(json.as_bytes()).map_err(|problem| problem.reason)
    }

    #[test]
    fn a_whole_number_may_have_a_fraction_of_zeros_or_an_exponent_and_keeps_every_digit() {
        let cases = [
            ("1.0", 1),
            ("1e3", 1000),
            ("1.50E+1", 15),
            ("1200e-2", 12),
            ("0.01e2", 1),
            ("-0.0", 0),
            ("9007199254740993.0", (1 << 53) + 1),
            ("1.8446744073709551615e19", u64::MAX),
        ];
        for (written, seq) in cases {
            let plain = read(&format!(r#"{{"ack":{{"seq":{seq}}},"request":7}}"#)).unwrap();
            assert_eq!(read(&format!(r#"{{"ack": {{"seq": {written} }}, "request": 7.0}}"#)), Ok(plain.clone()));
            assert_eq!(read(&format!(r#"{{"ack":{{"seq":"{written}"}},"request":"7e0"}}"#)), Ok(plain));
        }
    }

    #[test]
    fn text_stays_as_it_is_beside_a_number_or_base64_that_is_respelled() {
        for (written, plain) in [
            (r#""prevCid":1.0,"to":"1.0","text":"2.0\n","new":1.5"#, r#""prev_cid":1,"to":"1.0","text":"2.0\n""#),
            (r#""data":"aGVs\r\nbG8=\n""#, r#""data":"aGVsbG8=""#),
        ] {
            let [written, plain] = [written, plain].map(|fields| read(&format!(r#"{{"send":{{{fields}}}}}"#)).unwrap());
            assert_eq!(written, plain);
        }
    }

    #[test]
    fn a_mistake_names_its_field() {
        for wrong in ["1.5", "-1", "1e20", "1e-1", "1e99999999999", "true", "[1]", r#""""#, r#""one""#, r#""1\n2""#] {
            let expected = format!("bad JSON in ack.seq: expected a whole number from 0 to {}", u64::MAX);
            assert_eq!(read(&format!(r#"{{"ack":{{"seq":{wrong}}}}}"#)), Err(expected));
        }
        let cases = [
            (r#"{"ping":{},"request":4294967296}"#, "request: expected a whole number from 0 to 4294967295"),
            (r#"{"send":{"cid":1.0,"to":null,"text":5}}"#, "send.text: invalid type: integer `5`, expected a string"),
            (r#"{"send":{"text":"cut \ud83d"}}"#, "send.text: the text is cut inside a character, such as an emoji"),
        ];
        for (json, expected) in cases {
            assert_eq!(read(json), Err(format!("bad JSON in {expected}")));
        }
    }
}
