//! The far end of an HTTP sink.

use bytes::Bytes;
use http::HeaderMap;
use http::StatusCode;
use serde_json::{Value, json};

use super::world::{Fault, Handle};
use crate::model::connection::FetchError;
use crate::model::request::Request;
use crate::model::response::Response;

impl Handle {
    /// Takes a request of the HTTP sink, unless a fault comes in between.
    pub async fn receive(&self, request: Request) -> Result<Response, FetchError> {
        let mut response = Response::new(
            request.url.clone(),
            StatusCode::OK,
            HeaderMap::new(),
            Bytes::new(),
        );
        // A source without dedupe can keep a slow receiver busy for ever, and the run must come to
        // rest.
        let latency = if self.lock().is_calm { 40 } else { 200 };
        self.step(latency).await;
        {
            let mut world = self.lock();
            if world.is_receiver_down {
                return Err(FetchError::Unreachable("connection refused".into()));
            }
            if world.strikes(Fault::TooManyRequests, 0.5) {
                response.status = StatusCode::TOO_MANY_REQUESTS;
                response
                    .headers
                    .insert("retry-after", fastrand::u16(1..20).into());
                return Ok(response);
            }
            if world.strikes(Fault::ServerError, 2.0) {
                response.status = StatusCode::INTERNAL_SERVER_ERROR;
                return Ok(response);
            }
            for event in events_in(&request) {
                world.tell(format_args!("the receiver gets {event}"));
                world.oracle.note_received(&event.to_string());
            }
        }
        self.step(latency).await;
        if self.lock().strikes(Fault::LostReply, 1.0) {
            return Err(FetchError::Transient("the reply was lost".into()));
        }
        Ok(response)
    }
}

/// Reads a batch, or one event in CloudEvents' binary mode.
fn events_in(request: &Request) -> Vec<Value> {
    let body = &request.body.as_ref().unwrap().bytes;
    let header = |name| {
        request
            .headers
            .get(name)
            .map(|value| value.to_str().unwrap())
    };
    let Some(id) = header("ce-id") else {
        return serde_json::from_slice(body).unwrap();
    };
    let data: Value = serde_json::from_slice(body).unwrap();
    vec![json!({
        "id": id,
        "source": header("ce-source"),
        "subject": header("ce-subject"),
        "change": header("ce-change"),
        "parent": header("ce-parent"),
        "data": data,
    })]
}
