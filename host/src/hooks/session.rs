//! A [`HookSession`] holds the instances that read one page. It gives them the page as a
//! [`PageInput`] without credentials, and records each call as a [`HookCall`].

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::sandbox::wit::page::{PollPosition, ResponseHead};
use super::sandbox::{CallError, Instance, OvertimeQueue, PageInput};
use super::{Binding, Hooks, MAX_REASON_LENGTH};
use crate::base::json::Json;
use crate::base::secrets::Redactor;
use crate::base::text::excerpt;
use crate::base::time::format_time;
use crate::model::hook::{HookCall, HookInput, StatusMeaning};
use crate::model::request::without_login;

/// How many bytes of a hook's error are searched for secrets. The rest is dropped.
const MAX_REDACTED_BYTES: usize = 64 * 1024;

/// The instances of one source's modules, for the time that they read one page.
pub(super) struct HookSession<'hooks> {
    hooks: &'hooks Hooks,
    page: Arc<PageInput>,
    /// This has redacted the credentials in the page, and can put them back into the answers.
    pub credentials_redactor: Redactor,
    /// This redacts every variable in what the hooks print and in their errors.
    message_redactor: Redactor,
    /// The queue in which slow calls wait for their turns.
    pub overtime: Option<OvertimeQueue>,
    /// The calls that have been made so far.
    pub calls: Vec<HookCall>,
    /// The instance of each provider, once it has been called.
    instances: Vec<Option<Instance<'hooks>>>,
}

impl<'hooks> HookSession<'hooks> {
    /// Prepares the page for the hooks. No instance starts yet.
    pub fn new(hooks: &'hooks Hooks, input: &HookInput, overtime: Option<OvertimeQueue>) -> Self {
        let mut credentials_redactor = input.response.credentials_redactor(&hooks.secrets);
        let page = page_input(hooks, input, &mut credentials_redactor);
        Self {
            hooks,
            page: Arc::new(page),
            credentials_redactor,
            message_redactor: input.response.redactor(&hooks.secrets),
            overtime,
            calls: Vec::new(),
            instances: hooks.providers.iter().map(|_| None).collect(),
        }
    }

    /// Calls `function` on the instance that answers a hook. An error comes back with the hook's
    /// label and without secrets, so it can be logged.
    pub async fn call<T>(
        &mut self,
        binding: &Binding,
        function: impl AsyncFnOnce(&mut Instance<'hooks>) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let provider = &self.hooks.providers[binding.provider];
        let instance = self.instances[binding.provider].get_or_insert_with(|| {
            let page = Some(self.page.clone());
            Instance::new(&provider.module, provider.settings.clone(), page)
                .paced_by(self.overtime.clone())
        });
        let started = Instant::now();
        let answer = function(instance).await;
        let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
        let memory = instance.memory();
        let output = instance.take_output();
        let mut call = HookCall {
            hook: binding.label.clone(),
            milliseconds,
            memory,
            has_crashed: matches!(answer, Err(CallError::Crashed(_))),
            log: self.redact_message(&output),
        };
        let answer = match answer {
            Ok(answer) => Ok(answer),
            Err(CallError::Refused(reason)) => {
                Err(CallError::Refused(self.format_error(binding, &reason)))
            }
            Err(CallError::Crashed(reason)) => {
                // The output holds the panic's message, so it moves from the log to the error.
                let output = mem::take(&mut call.log);
                let message = format!("{}\n{output}", self.format_error(binding, &reason));
                Err(CallError::Crashed(message.trim_end().into()))
            }
        };
        self.calls.push(call);
        answer
    }

    /// Frees the instances' slots in the sandbox. Call it only after the last hook.
    pub fn drop_instances(&mut self) {
        self.instances.clear();
    }

    /// Returns a message that names the hook and gives `reason`, redacted and shortened.
    pub fn format_error(&self, binding: &Binding, reason: &str) -> String {
        let start = &reason[..reason.floor_char_boundary(MAX_REDACTED_BYTES)];
        let redacted = self.redact_message(start);
        format!(
            "{}: {}",
            binding.label,
            excerpt(&redacted, MAX_REASON_LENGTH)
        )
    }

    fn redact_message(&self, message: &str) -> String {
        self.message_redactor.clone().redact(message)
    }
}

/// Returns the page as the modules see it, with its credentials redacted.
fn page_input(hooks: &Hooks, input: &HookInput, redactor: &mut Redactor) -> PageInput {
    let head = response_head(hooks, input, redactor);
    let position = poll_position(input, redactor);

    let mut response = input.response.clone();
    let body_charset = response.charset_or_utf8(hooks.charset);
    response.body = match input.status {
        StatusMeaning::Success => redactor.redact_data(&response.body, body_charset),
        StatusMeaning::Empty => Bytes::new(),
        StatusMeaning::Refusal => redactor.redact_body(&response.body, body_charset),
    };
    let body = response.body.clone();
    let configured_charset = hooks.charset;
    let decode_body = move || match response.text(configured_charset) {
        Ok(text) => Ok(String::from(text)),
        Err(error) => Err(error.to_string()),
    };
    let window = input.position.window.as_ref();
    PageInput {
        head,
        position,
        body,
        decode_body: Box::new(decode_body),
        now: input.position.started,
        has_paged: input.position.has_paged,
        window: window.map(|window| Json::of(window).to_string()),
    }
}

fn response_head(hooks: &Hooks, input: &HookInput, redactor: &mut Redactor) -> ResponseHead {
    let response = &input.response;
    let url = redactor.redact_url(&without_login(&response.url));
    let headers = response.redacted_headers(redactor);
    let links = response
        .links()
        .into_iter()
        .map(|(relation, url)| (relation, redactor.redact_url(&url)))
        .collect();
    let format = response.format(hooks.format);
    ResponseHead {
        url,
        status: response.status.as_u16(),
        success: input.is_success(),
        headers,
        links,
        format: format.name().into(),
    }
}

fn poll_position(input: &HookInput, redactor: &mut Redactor) -> PollPosition {
    let mut redact = |json: &Json| redactor.redact_json(json).to_string();
    let parent = input.position.parent.as_ref();
    PollPosition {
        watermark: input.position.watermark.as_ref().map(&mut redact),
        cursor: input.position.cursor.as_ref().map(&mut redact),
        number: input.position.page,
        total: input.position.total.least,
        now: format_time(input.position.started),
        item: parent.map(|parent| parent.item.to_string()),
        outputs: parent.map(|parent| Json::of(&parent.context.outputs).to_string()),
    }
}
