fn main() -> std::process::ExitCode {
    poller::cli::main()
}
