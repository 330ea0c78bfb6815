//! `ringgate id decode`.

use std::time::{Duration, UNIX_EPOCH};

use clap::Subcommand;
use ringgate_core::snowflake::Parts;

use crate::ids::conversation::ConversationId;

#[derive(Subcommand)]
pub enum Command {
    /// Print the time and the other parts of a Snowflake or a conversation id
    Decode {
        #[arg(value_name = "ID", value_parser = describe)]
        description: String,
    },
}

pub fn run(Command::Decode { description }: Command) -> std::io::Result<()> {
    super::print(description)
}

fn describe(text: &str) -> Result<String, &'static str> {
    let (text, time) = (text.trim(), |ms| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms)));
    let (kind, unix_ms, rest) = match (text.parse::<u64>(), ConversationId::parse(text)) {
        (Ok(id @ ..=0x7fff_ffff_ffff_ffff), _) => {
            let Parts { unix_ms, worker, counter } = Parts::of(id);
            ("snowflake", unix_ms, format!("worker   {worker}\ncounter  {counter}"))
        }
        (_, Some(id)) => {
            let (counter, kind, hash) = (id.counter(), id.kind().unwrap_or_default(), id.hash());
            ("conversation", id.unix_ms(), format!("counter  {counter}\ntype     {kind}\nhash     {hash}"))
        }
        _ => return Err("expected a Snowflake, which is digits, or a conversation id, which is four groups of four"),
    };
    Ok(format!("kind     {kind}\ntime     {}\ntime_ms  {unix_ms}\n{rest}", time(unix_ms)))
}
