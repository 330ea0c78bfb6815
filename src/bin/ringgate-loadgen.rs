//! The `ringgate-loadgen` command. Its code is in `loadgen/`, and it is built here so that one `cargo install` gives both commands.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ringgate_loadgen::main()
}
