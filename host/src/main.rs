//! The `poller` binary. All of its code is in the library, where tests can reach it.

fn main() -> std::process::ExitCode {
    poller::cli::main()
}
