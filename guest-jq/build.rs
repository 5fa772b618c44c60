//! Gives the WebAssembly build a larger stack.

fn main() {
    // jaq recurses as it parses and evaluates. With room to spare in linear memory, runaway
    // recursion meets the sandbox's own stack limit first, which has the clearer message.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg=-zstack-size=8388608");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
