//! Generates the frames and their JSON mapping from the schema, without `protoc`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/ringgate.proto");
    let schema = protox::compile(["ringgate.proto"], ["proto"])?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("schema.bin"), schema.encode_to_vec())?;
    pbjson_build::Builder::new()
        .register_descriptors(&schema.encode_to_vec())?
        .preserve_proto_field_names()
        .emit_fields()
        .ignore_unknown_fields()
        .build(&[".ringgate"])?;
    prost_build::Config::new().bytes(["."]).compile_fds(schema)?;
    Ok(())
}
