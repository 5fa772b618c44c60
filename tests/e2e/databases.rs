//! Real PostgreSQL and NATS servers, each for one test, and a wire to them that can be cut.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::bench::*;
use crate::programs::{free_port, serve, shell};

pub const PASSWORD: &str = "p@ss/w0rd-of-the-db";
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    pub home: Bench,
}

impl Postgres {
    /// It also speaks TLS, with the self-signed `server.crt`.
    pub fn start() -> Self {
        let server = Self {
            port: free_port(),
            home: Bench::new(""),
        };
        server.home.write("password", PASSWORD);
        shell(
            &server.home,
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout server.key -out server.crt",
        );
        fs::set_permissions(
            server.home.path("server.key"),
            Permissions::from_mode(0o600),
        )
        .unwrap();
        for name in ["", "server.key"]
            .into_iter()
            .filter(|_| rustix::process::geteuid().is_root())
        {
            chown(server.home.path(name), Some(NOBODY), None).unwrap();
        }
        server.run(
            "initdb",
            &[
                "--no-sync",
                "--username=app",
                "--pwfile=password",
                "--auth=md5",
                "--encoding=UTF8",
                "--locale=C",
                "data",
            ],
        );
        server.control("start");
        server
    }

    /// `stop` is a crash.
    pub fn control(&self, action: &str) {
        let settings = format!(
            "-p {} -k '' -c listen_addresses=127.0.0.1 -c ssl=on -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key",
            self.port
        );
        self.run(
            "pg_ctl",
            &[
                action,
                "--pgdata=data",
                "--log=log",
                "--mode=immediate",
                "--wait",
                "-o",
                &settings,
            ],
        );
    }

    /// With the password in the variable `PASSWORD`.
    pub fn url(&self) -> String {
        format!(
            "postgres://app:${{PASSWORD}}@localhost:{}/postgres",
            self.port
        )
    }

    pub fn query(&self, sql: &str) -> String {
        self.client("psql", &["-XAtq", "-c", sql]).trim().into()
    }

    pub fn run_script(&self, sql: &str) {
        self.home.write("script.sql", sql);
        self.client(
            "psql",
            &["-Xq", "-v", "ON_ERROR_STOP=1", "-f", "script.sql"],
        );
    }

    /// A script that makes the schema again, with its rows.
    pub fn dump(&self, schema: &str) -> String {
        let script = self.client("pg_dump", &["--no-owner", "--schema", schema]);
        // Only recent versions of psql know these commands.
        let is_guard =
            |line: &str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
        script
            .split_inclusive('\n')
            .filter(|line| !is_guard(line))
            .collect()
    }

    fn client(&self, program: &str, arguments: &[&str]) -> String {
        let port = self.port.to_string();
        let login = [
            "-h",
            "127.0.0.1",
            "-p",
            &port,
            "-U",
            "app",
            "-d",
            "postgres",
        ];
        self.run(program, &[&login, arguments].concat())
    }

    /// The rows of a sink's table as events, in the order of their arrival.
    pub fn events(&self, table: &str) -> Vec<Value> {
        Outcome {
            stdout: self.query(&format!(
                "SELECT to_json(event) FROM {table} AS event ORDER BY position"
            )),
            stderr: String::new(),
        }
        .events()
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        // Debian keeps them off the PATH.
        let folder = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .map(|version| version.unwrap().path().join("bin"))
            .max();
        let mut command = Command::new(folder.unwrap_or_default().join(program));
        command
            .args(arguments)
            .current_dir(self.home.path(""))
            .env("PGPASSWORD", PASSWORD)
            .stdin(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY);
        }
        let output = command.output().unwrap();
        assert!(
            output.status.success() || std::thread::panicking(),
            "{command:?}: {output:?}"
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.control("stop");
    }
}

pub struct Nats {
    pub address: String,
    _server: Running,
    _home: Bench,
}

impl Nats {
    pub fn start() -> Self {
        let _home = Bench::new("");
        let (_server, url) = serve(|port| {
            let mut command = Command::new("nats-server");
            command
                .args([
                    "-js",
                    "-a",
                    "127.0.0.1",
                    "-p",
                    &port.to_string(),
                    "--user",
                    "app",
                    "--pass",
                    PASSWORD,
                    "-sd",
                ])
                .arg(_home.path(""))
                .stderr(Stdio::null());
            command
        });
        Self {
            address: url.replace("http://", ""),
            _server,
            _home,
        }
    }

    pub fn url(&self) -> String {
        format!("nats://app:${{PASSWORD}}@{}", self.address)
    }

    /// A call of JetStream's own API.
    pub fn ask(&self, subject: &str, body: Value) -> Value {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let login = json!({"user": "app", "pass": PASSWORD, "verbose": false});
        stream.write_all(format!("CONNECT {login}\r\nSUB answer 1\r\nPUB $JS.API.{subject} answer {}\r\n{body}\r\n", body.len()).as_bytes()).unwrap();
        let mut lines = BufReader::new(stream)
            .lines()
            .map(Result::unwrap)
            .skip_while(|line| !line.starts_with("MSG"));
        serde_json::from_str(&lines.nth(1).unwrap()).unwrap()
    }
}

/// Passes connections on to a local port.
pub struct Wire {
    pub port: u16,
    open: Arc<Mutex<Vec<TcpStream>>>,
}

impl Wire {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self {
            port: listener.local_addr().unwrap().port(),
            open: Arc::default(),
        };
        let open = wire.open.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else {
                    continue;
                };
                open.lock().unwrap().push(near.try_clone().unwrap());
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        let mut buffer = [0; 1 << 14];
                        while let Ok(length @ 1..) = from.read(&mut buffer)
                            && to.write_all(&buffer[..length]).is_ok()
                        {}
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        wire
    }

    pub fn cut(&self) {
        self.open
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}
