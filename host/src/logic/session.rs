//! The instances that read one page, and the view of it that they get.

use std::sync::Arc;

use bytes::Bytes;
use tracing::info;

use super::{Binding, Logic, Question, spell_time};
use crate::fetch::Response;
use crate::request::without_login;
use crate::sandbox::wit::page::{PollPosition, ResponseHead};
use crate::sandbox::{CallError, Instance, PageInput};
use crate::secrets::Veil;
use crate::wording::excerpt;

pub(super) struct Session<'logic> {
    logic: &'logic Logic,
    pub page: Arc<PageInput>,
    pub veil: Veil<'logic>,
    instances: Vec<Option<Instance<'logic>>>,
}

impl<'logic> Session<'logic> {
    pub fn new(logic: &'logic Logic, question: &Question) -> Self {
        let mut veil = logic.secrets.veil();
        let mut response = question.response.clone();
        let head = ResponseHead {
            url: veil.hide(&without_login(&response.url)),
            status: response.status.as_u16(),
            success: question.is_success,
            headers: veiled_headers(&response, &mut veil),
            links: response.links().into_iter().map(|(rel, url)| (rel, veil.hide(&url))).collect(),
            format: logic.format.unwrap_or_else(|| response.format()).name().into(),
        };
        let position = PollPosition {
            watermark: question.watermark.as_ref().map(|json| veil.hide_in_json(json).to_string()),
            cursor: question.cursor.as_ref().map(|json| veil.hide_in_json(json).to_string()),
            number: question.page,
            total: question.total,
            now: spell_time(question.started),
        };
        // An error page may echo the request. Any other body is data, and stays as it is.
        if !response.status.is_success() {
            response.body = hide_in_bytes(&response.body, &mut veil);
        }
        let (body, charset) = (response.body.clone(), logic.charset);
        let text = Box::new(move || {
            response.text(charset).map(String::from).map_err(|error| error.to_string())
        });
        let page = Arc::new(PageInput { head, position, body, text, now: question.started });
        Self { logic, page, veil, instances: logic.providers.iter().map(|_| None).collect() }
    }

    /// Calls a hook. Errors come back with its label, and fit for the log.
    pub async fn call<T>(
        &mut self,
        binding: &Binding,
        hook: impl AsyncFnOnce(&mut Instance<'logic>) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let provider = &self.logic.providers[binding.provider];
        let instance = self.instances[binding.provider].get_or_insert_with(|| {
            Instance::new(&provider.module, provider.settings.clone(), Some(self.page.clone()))
        });
        let answer = hook(instance).await;
        let printed = self.logic.secrets.hide(&instance.take_output());
        if let Err(CallError::Crashed(why)) = &answer {
            return Err(CallError::Crashed(
                format!("{}\n{printed}", self.blame(binding, why)).trim_end().into(),
            ));
        }
        if !printed.is_empty() {
            info!(source = self.logic.source, "{} printed: {printed}", binding.label);
        }
        answer.map_err(|(CallError::Refused(why) | CallError::Crashed(why))| {
            CallError::Refused(self.blame(binding, &why))
        })
    }

    pub fn blame(&self, binding: &Binding, why: &str) -> String {
        let why = self.logic.secrets.hide(&why[..why.floor_char_boundary(1 << 16)]);
        format!("{}: {}", binding.label, excerpt(&why, 1000))
    }
}

fn veiled_headers(response: &Response, veil: &mut Veil) -> Vec<(String, String)> {
    let veiled = response.headers.keys().map(|name| {
        let value = response.header(name.as_str()).unwrap_or_default();
        let value = match name.as_str() {
            "set-cookie" => "${cookie}".into(),
            "link" | "location" | "content-location" => veil.hide(&value),
            _ => veil.hide_distinctive(&value),
        };
        (name.to_string(), value)
    });
    veiled.collect()
}

fn hide_in_bytes(body: &[u8], veil: &mut Veil) -> Bytes {
    let mut hidden = Vec::with_capacity(body.len());
    for chunk in body.utf8_chunks() {
        hidden.extend(veil.hide_distinctive(chunk.valid()).bytes());
        hidden.extend(chunk.invalid());
    }
    hidden.into()
}
