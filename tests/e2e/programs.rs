//! Starts other people's servers and tools.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::bench::*;

pub const SELF_SIGNED: &str = "openssl req -x509 -newkey rsa:2048 -nodes -days 2";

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
    (
        serve_on(port, command(port)),
        format!("http://127.0.0.1:{port}"),
    )
}

/// Starts a server, and waits until it listens on this port.
pub fn serve_on(port: u16, mut command: Command) -> Running {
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
    server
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
    serve(|port| python_command(bench, script, port, arguments))
}

pub fn python_command(bench: &Bench, script: &str, port: u16, arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command
        .arg("-B")
        .arg(repository().join("tests/servers").join(script))
        .arg(port.to_string())
        .args(arguments)
        .current_dir(bench.path(""));
    command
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

/// Makes `ca.pem` and its key.
pub fn make_authority(bench: &Bench) {
    shell(
        bench,
        &format!("{SELF_SIGNED} -subj /CN=authority -keyout ca.key -out ca.pem"),
    );
}

/// Makes `NAME.pem`, which `ca.pem` has signed, and `NAME.key`.
pub fn sign(bench: &Bench, name: &str, extension: &str, days: i32) {
    let key = format!(
        "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -addext {extension} -keyout {name}.key"
    );
    shell(
        bench,
        &format!(
            "{key} | openssl x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy -days {days} -out {name}.pem"
        ),
    );
}

/// Makes `ca.pem`, and the certificates `localhost.pem` and `client.pem` with their keys.
pub fn make_certificates(bench: &Bench) {
    make_authority(bench);
    sign(
        bench,
        "localhost",
        "subjectAltName=DNS:localhost,IP:127.0.0.1",
        1,
    );
    sign(bench, "client", "extendedKeyUsage=clientAuth", 1);
}
