//! Starts other people's servers and tools.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::bench::*;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// Starts a server on a free port, and waits until it listens.
pub fn serve(command: impl FnOnce(u16) -> Command) -> (Running, String) {
    let port = free_port();
    let mut command = command(port);
    let mut server = Running(
        command
            .stdout(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}")),
    );
    wait_for(|| {
        assert!(!server.has_ended(), "{command:?} has ended");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (server, format!("http://127.0.0.1:{port}"))
}

/// With one `server` block, whose `listen` has these `options`.
pub fn nginx(bench: &Bench, options: &str, server: &str) -> (Running, String) {
    serve(|port| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"))
            .concat();
        let shared = "limit_req_zone $server_port zone=all:1m rate=20r/s; log_format brief '$status $server_protocol $sent_http_content_encoding';";
        let server = format!(
            "server {{ listen 127.0.0.1:{port} {options}; access_log access.log brief; {server} }}"
        );
        bench.write("nginx.conf", format!("daemon off; master_process off; pid pid; events {{}} http {{ {temporary} {shared} {server} }}"));
        let mut command = Command::new("nginx");
        command
            .arg("-p")
            .arg(bench.path(""))
            .args(["-c", "nginx.conf", "-e", "error.log"]);
        command
    })
}

/// A script of `tests/servers`.
pub fn python(bench: &Bench, script: &str, arguments: &[&str]) -> (Running, String) {
    serve(|port| {
        let mut command = Command::new("python3");
        command
            .arg(repository().join("tests/servers").join(script))
            .arg(port.to_string())
            .args(arguments)
            .current_dir(bench.path(""));
        command
    })
}

#[track_caller]
pub fn shell(bench: &Bench, command: &str) {
    let output = Command::new("sh")
        .args(["-ec", command])
        .current_dir(bench.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
}
