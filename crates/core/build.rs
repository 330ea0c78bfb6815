//! Generates the stored types from their schema, without `protoc`.

use protox::prost_reflect::prost_types::field_descriptor_proto::Label;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut schema = protox::compile(["stored.proto"], ["proto"])?;

    // `Destination.next` is always written, even when it is empty. Proto3 has no word for that, so it is set here.
    let mut messages = schema.file.iter_mut().flat_map(|file| &mut file.message_type);
    let destination = messages.find(|message| message.name() == "Destination").ok_or("there is no Destination")?;
    let next = destination.field.iter_mut().find(|field| field.name() == "next").ok_or("Destination has no next")?;
    next.set_label(Label::Required);

    prost_build::Config::new()
        .extern_path(".wire", "::ringgate_protocol::wire")
        .bytes([".ringgate.stored.Event", ".ringgate.stored.DelayedMessage", ".ringgate.stored.InboxNotice"])
        .type_attribute(".ringgate.stored.Place", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".ringgate.stored.InboxNotice.content", "#[derive(PartialOrd, Ord)]")
        .compile_fds(schema)?;
    Ok(())
}
