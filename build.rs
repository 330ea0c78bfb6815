//! Generates the messages of a hand-over and of a cluster from `proto/`, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let schema = protox::compile(["cluster.proto", "handover.proto"], ["proto"])?;
    prost_build::Config::new()
        .btree_map(["."])
        .extern_path(".ringgate.cluster.Notices", "::ringgate_core::ledger::Notices")
        .extern_path(".ringgate.handover.Packed", "::ringgate_core::shard::Packed")
        .compile_fds(schema)?;
    Ok(())
}
