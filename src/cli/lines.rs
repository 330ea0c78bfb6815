//! Messages as lines on a terminal.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use ringgate_client::Message;

/// The last moment that RFC 3339 can write.
const LAST_TIME_MS: u64 = 253_402_300_799_999;

pub fn time(message: &Message) -> impl Display {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(message.time_ms.min(LAST_TIME_MS)))
}

pub fn name(from: &str) -> &str {
    if from.is_empty() { "(the backend)" } else { from }
}

pub fn body(message: &Message) -> String {
    match message.data() {
        Some(data) => format!("({} bytes of data)", data.len()),
        None => message.text().unwrap_or_default().into(),
    }
}

/// Other users' text must not move the cursor, retitle the terminal or forge a line.
pub fn harmless(line: &str) -> String {
    line.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}
