//! A scripted HTTP server, on bare sockets so that it can misbehave.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;
use url::Url;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    pub bytes: Vec<u8>,
    pub at: Instant,
    /// From 1.
    pub number: usize,
    /// The client's, which tells its connections apart.
    pub port: u16,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let url = Url::parse(&format!("http://host{}", self.target)).unwrap();
        url.query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
    }

    /// A numeric parameter, 0 if it is not there.
    pub fn count(&self, name: &str) -> usize {
        self.query(name).map_or(0, |value| value.parse().unwrap())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Closes the connection without an answer.
    Reset,
    /// Closes it half-way through the body.
    Cut,
    /// Falls silent half-way through the body.
    Stall,
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    fault: Option<Fault>,
}

impl Reply {
    pub fn raw(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status: 200,
            headers: vec![("Content-Type".into(), content_type.into())],
            body: body.into(),
            fault: None,
        }
    }

    pub fn json(text: impl ToString) -> Self {
        Self::raw("application/json", text.to_string())
    }

    pub fn empty(status: u16) -> Self {
        Self::json("").status(status)
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn fault(self, fault: impl Into<Option<Fault>>) -> Self {
        Self {
            fault: fault.into(),
            ..self
        }
    }
}

impl From<Value> for Reply {
    fn from(body: Value) -> Self {
        Self::json(body)
    }
}

type Script = dyn Fn(&Request) -> Reply + Send + Sync;

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn new<R: Into<Reply>>(script: impl Fn(&Request) -> R + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let script: Arc<Script> = Arc::new(move |request| script(request).into());
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (script, requests) = (script.clone(), requests.clone());
                std::thread::spawn(move || converse(&stream, &*script, &requests));
            }
        });
        server
    }

    pub fn always(reply: impl Into<Reply>) -> Self {
        Self::in_turn([reply])
    }

    /// These replies in order, and then the last for ever.
    pub fn in_turn(replies: impl IntoIterator<Item = impl Into<Reply>>) -> Self {
        let left = Mutex::new(
            replies
                .into_iter()
                .map(Into::into)
                .collect::<VecDeque<Reply>>(),
        );
        Self::new(move |_| {
            let mut left = left.lock().unwrap();
            if left.len() > 1 {
                left.pop_front().unwrap()
            } else {
                left[0].clone()
            }
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .map(|request| request.target)
            .collect()
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// Milliseconds from each request to the next.
    pub fn gaps(&self) -> Vec<u128> {
        self.requests()
            .windows(2)
            .map(|pair| (pair[1].at - pair[0].at).as_millis())
            .collect()
    }
}

/// Returns the config of an `http` sink.
pub fn webhook(name: &str, url: &str) -> String {
    format!("[sinks.{name}]\nkind = 'http'\nurl = '{url}'\n")
}

/// Returns the last lines of a source that sends to one `http` sink, with that sink's config.
pub fn only_webhook(name: &str, url: &str) -> String {
    format!("sink = '{name}'\n{}", webhook(name, url))
}

/// A port that stays ours, and refuses connections.
pub fn refusing_url() -> String {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    format!(
        "http://{}",
        Box::leak(Box::new(socket)).local_addr().unwrap()
    )
}

fn converse(
    mut stream: &TcpStream,
    script: &Script,
    requests: &Mutex<Vec<Request>>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(mut request) = read_request(&mut reader)? {
        {
            let mut requests = requests.lock().unwrap();
            (request.number, request.port) = (requests.len() + 1, stream.peer_addr()?.port());
            requests.push(request.clone());
        }
        let Reply {
            status,
            headers,
            mut body,
            fault,
        } = script(&request);
        if fault == Some(Fault::Reset) {
            break;
        }
        let headers: String = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let head = format!(
            "HTTP/1.1 {status} Scripted\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        );
        body.truncate(if request.method == "HEAD" {
            0
        } else {
            body.len() >> u8::from(fault.is_some())
        });
        stream.write_all(&[head.as_bytes(), &body].concat())?;
        match fault {
            Some(Fault::Stall) => drop(reader.read(&mut [0])?),
            Some(_) => break,
            None => {}
        }
    }
    Ok(())
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Option<Request>> {
    let head: Vec<String> = reader
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let Some([method, target, _]) = head
        .first()
        .and_then(|line| <[&str; 3]>::try_from(Vec::from_iter(line.split(' '))).ok())
    else {
        return Ok(None);
    };
    let headers: HashMap<_, _> = head[1..]
        .iter()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    reader.read_exact(&mut body)?;
    Ok(Some(Request {
        method: method.into(),
        target: target.into(),
        headers,
        body: String::from_utf8_lossy(&body).into_owned(),
        bytes: body,
        at: Instant::now(),
        number: 0,
        port: 0,
    }))
}
