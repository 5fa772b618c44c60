//! Asks the admin port, or a browser's driver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::bench::*;

pub const ADMIN: &str = "[admin]\nlisten = '127.0.0.1:0'\n";

pub struct Client {
    pub url: String,
}

impl Client {
    /// For the last poller that was started in this bench.
    pub fn of_admin(bench: &Bench, starts: usize) -> Self {
        wait_for(|| bench.log().matches("INFO  polling").count() >= starts);
        Self {
            url: bench
                .log()
                .rsplit("the web page is at ")
                .next()
                .unwrap()
                .lines()
                .next()
                .unwrap()
                .into(),
        }
    }

    /// The status and the body.
    pub fn ask(&self, method: &str, path: &str, headers: &[&str], body: &str) -> (u16, String) {
        let address = self.url.trim_start_matches("http://");
        let host = headers
            .iter()
            .all(|header| !header.starts_with("Host"))
            .then(|| format!("Host: {address}"));
        let headers: String = headers
            .iter()
            .copied()
            .chain(host.as_deref())
            .map(|header| format!("{header}\r\n"))
            .collect();
        let mut stream = TcpStream::connect(address).unwrap();
        stream
            .write_all(
                format!(
                    "{method} {path} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}",
                    body.len()
                )
                .as_bytes(),
            )
            .unwrap();
        let mut reader = BufReader::new(stream);
        let head = Vec::from_iter(
            (&mut reader)
                .lines()
                .map(|line| line.unwrap().to_lowercase())
                .take_while(|line| !line.is_empty()),
        );
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = String::new();
        reader
            .take(length.unwrap())
            .read_to_string(&mut body)
            .unwrap();
        (head[0][9..12].parse().unwrap(), body)
    }

    #[track_caller]
    pub fn json(&self, method: &str, path: &str, body: &str) -> Value {
        let (status, answer) = self.ask(method, path, &[], body);
        assert_eq!(status, 200, "{method} {path}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.json("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Value {
        self.json("POST", path, "")
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        self.ask("GET", "/metrics", &[], "")
            .1
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }
}
