//! Generates the stored types and the packed state of a connection from `proto/`, without `protoc`.

use protox::prost_reflect::prost_types::field_descriptor_proto::Label;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut schema = protox::compile(["stored.proto", "packed.proto"], ["proto"])?;

    // These fields are always written, even when they are empty. Proto3 has no word for that, so it is set here.
    for (message, field) in [("Destination", "next"), ("Packed", "wire"), ("PackedSession", "cursor")] {
        let messages = schema.file.iter_mut().flat_map(|file| &mut file.message_type);
        let mut fields = messages.filter(|one| one.name() == message).flat_map(|one| &mut one.field);
        fields.find(|one| one.name() == field).ok_or("a required field is missing")?.set_label(Label::Required);
    }

    prost_build::Config::new()
        .extern_path(".wire", "::ringgate_protocol::wire")
        .bytes([".ringgate.stored.Event", ".ringgate.stored.DelayedMessage", ".ringgate.stored.InboxNotice"])
        .skip_debug([".ringgate.packed.PackedTls"])
        .type_attribute(".ringgate.stored.Place", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".ringgate.stored.InboxNotice.content", "#[derive(PartialOrd, Ord)]")
        .compile_fds(schema)?;
    Ok(())
}
