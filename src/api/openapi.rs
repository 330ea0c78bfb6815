//! The OpenAPI document. Paths and their types come from the routes, and the protocol's types from its schema.

use std::sync::LazyLock;

use prost::Message as _;
use prost_types::field_descriptor_proto::{Label, Type as FieldType};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use ringgate_protocol::wire;
use serde::Serialize;
use serde_json::Value;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::server::{ServerBuilder, ServerVariableBuilder};
use utoipa::openapi::tag::TagBuilder;
use utoipa::openapi::{Array, Content, Info, ObjectBuilder, OpenApi, Ref, RefOr, ResponseBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::{Failure, formats};

/// A route's tag is the first part of its path after `/v1`. Generators make a module or a class of each.
const TAGS: [(&str, &str); 8] = [
    ("messages", "Messages that are stored and delivered"),
    ("signals", "Messages for whoever is online, which are not stored"),
    ("users", "A user's inbox, conversations, presence and tokens"),
    ("groups", "Groups and their members"),
    ("queues", "Queues, which call your backend when a task is due"),
    ("tasks", "The tasks of queues, delayed messages, and callbacks that have failed for good"),
    ("transactions", "Messages and tasks that count only if your own transaction commits"),
    ("ids", "Unique ids for your own records"),
];
const KEY_SCHEME: &str = "api_key";

static PROTOCOL: LazyLock<FileDescriptorProto> =
    LazyLock::new(|| FileDescriptorSet::decode(wire::SCHEMA).expect("the build wrote it").file.remove(0));

/// The answer that says only that it is done.
#[derive(Serialize, ToSchema)]
pub struct Empty {}

/// Types that stand for the protocol's of the same names.
macro_rules! from_protocol {
    ($($name:ident),*) => {
        const FROM_PROTOCOL: &[&str] = &[$(stringify!($name)),*];
        $(
            pub enum $name {}

            impl ToSchema for $name {}

            impl PartialSchema for $name {
                fn schema() -> RefOr<Schema> {
                    describe(stringify!($name))
                }
            }
        )*
    };
}

from_protocol!(Code, Event, Page, ConversationList);

/// Adds what all routes share, and returns the JSON.
pub fn finish(mut document: OpenApi) -> String {
    document.info = Info::new("ringgate", env!("CARGO_PKG_VERSION"));
    document.security = Some(vec![SecurityRequirement::new(KEY_SCHEME, [""; 0])]);
    document.tags =
        Some(TAGS.map(|(name, about)| TagBuilder::new().name(name).description(Some(about)).build()).into());
    let admin = ServerVariableBuilder::new().default_value("127.0.0.1:7701").description(Some("The setting `admin`"));
    document.servers = Some(vec![ServerBuilder::new().url("http://{admin}").parameter("admin", admin).build()]);
    let components = document.components.get_or_insert_default();
    components.add_security_scheme(KEY_SCHEME, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert(Failure::name().into(), Failure::schema());
    components.schemas.extend(formats::all());
    let mut wanted = FROM_PROTOCOL.to_vec();
    while let Some(name) = wanted.pop() {
        components.schemas.insert(name.into(), describe(name));
        wanted.extend(message(name).iter().flat_map(|message| &message.field).filter_map(named_type));
    }

    for (path, item) in &mut document.paths.paths {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten() {
            finish_operation(path, operation);
        }
    }
    let mut json = serde_json::to_value(document).expect("the document is JSON");
    simplify_options(&mut json);
    format!("{json:#}")
}

fn finish_operation(path: &str, operation: &mut Operation) {
    operation.tags = path.split('/').nth(2).map(|tag| vec![tag.into()]);
    // OpenAPI requires a description of every answer.
    for response in operation.responses.responses.values_mut() {
        if let RefOr::T(response) = response {
            response.description = "Success".into();
        }
    }
    let failure = Content::new(Some(Ref::from_schema_name(Failure::name())));
    let failure = ResponseBuilder::new().description("A failure").content("application/json", failure).build();
    operation.responses.responses.insert("default".into(), failure.into());
    // Every part of a path is an id, unless its route names a narrower type.
    for parameter in operation.parameters.iter_mut().flatten() {
        if let RefOr::T(parameter) = parameter
            && parameter.parameter_in == ParameterIn::Path
            && matches!(parameter.schema, Some(RefOr::T(_)))
        {
            parameter.schema = Some(Ref::from_schema_name(formats::Id::name()).into());
        }
    }
}

/// Turns each "null or this reference" into the plain reference, since generators make a needless union of it. The
/// value is optional anyway, and the API takes `null` as absent.
fn simplify_options(json: &mut Value) {
    if let Some([one, other]) = json.get("oneOf").and_then(Value::as_array).map(Vec::as_slice)
        && (one["type"] == "null" || other["type"] == "null")
    {
        *json = if one["type"] == "null" { other.clone() } else { one.clone() };
    }
    match json {
        Value::Object(fields) => fields.values_mut().for_each(simplify_options),
        Value::Array(items) => items.iter_mut().for_each(simplify_options),
        _ => {}
    }
}

/// A message or an enum, by protobuf's JSON mapping.
fn describe(name: &str) -> RefOr<Schema> {
    let Some(message) = message(name) else {
        let values = PROTOCOL.enum_type.iter().filter(|one| one.name() == name).flat_map(|one| &one.value);
        return ObjectBuilder::new()
            .schema_type(Type::String)
            .enum_values(Some(values.map(|value| value.name())))
            .into();
    };
    let add = |object: ObjectBuilder, field: &FieldDescriptorProto| {
        let (name, one) = (field.name(), describe_field(field));
        match field.label() {
            Label::Repeated => object.property(name, Array::new(one)).required(name),
            _ if field.oneof_index.is_some() || field.r#type() == FieldType::Message => object.property(name, one),
            _ => object.property(name, one).required(name),
        }
    };
    message.field.iter().fold(ObjectBuilder::new(), add).into()
}

fn describe_field(field: &FieldDescriptorProto) -> RefOr<Schema> {
    let of_type = |kind| ObjectBuilder::new().schema_type(kind);
    match (named_type(field), field.r#type()) {
        (Some(name), _) => Ref::from_schema_name(name).into(),
        (_, FieldType::Bool) => of_type(Type::Boolean).into(),
        (_, FieldType::Uint32 | FieldType::Fixed32) => of_type(Type::Integer).minimum(Some(0)).into(),
        (_, FieldType::Uint64) => Ref::from_schema_name(formats::Digits::name()).into(),
        (_, FieldType::Bytes) => of_type(Type::String).content_encoding("base64").into(),
        (_, FieldType::String) => of_type(Type::String).into(),
        (_, other) => unreachable!("the protocol has no {other:?}"),
    }
}

fn message(name: &str) -> Option<&'static DescriptorProto> {
    PROTOCOL.message_type.iter().find(|message| message.name() == name)
}

fn named_type(field: &FieldDescriptorProto) -> Option<&str> {
    field.type_name.as_ref()?.rsplit('.').next()
}
