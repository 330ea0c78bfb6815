//! The schemas of the values that many routes share, with the patterns and ranges that the API checks.

use ringgate_config::addresses::MAX_URL_BYTES;
use ringgate_protocol::Id as ProtocolId;
use utoipa::openapi::{KnownFormat, ObjectBuilder, RefOr, Schema, SchemaFormat, Type};
use utoipa::{PartialSchema, ToSchema};

/// The longest delay of a task or a message: ten years, with their leap days.
pub const LONGEST_DELAY_MS: u64 = 3653 * 86_400_000;
/// The characters of an id: any but the control characters.
const ID_CHARS: &str = r"[^\x00-\x1f\x7f-\x9f]+";

/// Makes a type for each schema, to be named in `value_type`.
macro_rules! formats {
    ($($name:ident = $schema:expr;)*) => {
        $(
            pub enum $name {}

            impl ToSchema for $name {}

            impl PartialSchema for $name {
                fn schema() -> RefOr<Schema> {
                    $schema.into()
                }
            }
        )*

        pub fn all() -> Vec<(String, RefOr<Schema>)> {
            vec![$(($name::name().into(), $name::schema())),*]
        }
    };
}

formats! {
    Id = text(&format!("^{ID_CHARS}$"), "An id of up to 128 bytes.").max_length(Some(ProtocolId::MAX_BYTES));
    Address = text(&format!("^(user|group|channel):{ID_CHARS}$"), "`user:ID`, `group:ID` or `channel:ID`.");
    ConversationAddress = text(
        &format!("^((user|group|channel):{ID_CHARS}|system)$"),
        "`user:ID`, `group:ID`, `channel:ID` or `system`.",
    );
    Digits = text("^[0-9]+$", "A 64-bit number, as text because JavaScript would round it.");
    Base64 = text(r"^[A-Za-z0-9+/_\r\n-]*[=\r\n]*$", "Base64 of either alphabet.").content_encoding("base64");
    CallbackUrl = text("^[Hh][Tt][Tt][Pp][Ss]?://", "A URL of your backend.").max_length(Some(MAX_URL_BYTES));
    Delay = ObjectBuilder::new()
        .schema_type(Type::Integer)
        .format(Some(SchemaFormat::KnownFormat(KnownFormat::Int64)))
        .minimum(Some(0))
        .maximum(Some(LONGEST_DELAY_MS))
        .description(Some("Milliseconds, up to ten years."));
}

fn text(pattern: &str, description: &str) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).pattern(Some(pattern)).description(Some(description))
}
