//! The instances that read one page, and the view of it that they get.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::sandbox::wit::page::{PollPosition, ResponseHead};
use super::sandbox::{CallError, Instance, Overtime, PageInput};
use super::{Binding, Hooks};
use crate::base::json::Json;
use crate::base::secrets::Redactor;
use crate::base::text::excerpt;
use crate::base::time::format_time;
use crate::model::hook::{HookCall, HookInput, StatusMeaning};
use crate::model::request::without_login;

pub(super) struct HookSession<'hooks> {
    hooks: &'hooks Hooks,
    page: Arc<PageInput>,
    /// Has hidden the credentials from the hooks, and can put them back into their answers.
    pub redactor: Redactor,
    /// Hides every variable in what the hooks print or complain of.
    message_redactor: Redactor,
    pub overtime: Option<Overtime>,
    pub calls: Vec<HookCall>,
    instances: Vec<Option<Instance<'hooks>>>,
}

impl<'hooks> HookSession<'hooks> {
    pub fn new(hooks: &'hooks Hooks, input: &HookInput, overtime: Option<Overtime>) -> Self {
        let mut redactor = input.response.credentials_redactor(&hooks.secrets);
        let mut response = input.response.clone();
        let head = ResponseHead {
            url: redactor.redact_url(&without_login(&response.url)),
            status: response.status.as_u16(),
            success: input.is_success(),
            headers: response.redacted_headers(&mut redactor),
            links: response
                .links()
                .into_iter()
                .map(|(rel, url)| (rel, redactor.redact_url(&url)))
                .collect(),
            format: hooks
                .format
                .unwrap_or_else(|| response.format())
                .name()
                .into(),
        };
        let position = PollPosition {
            watermark: input
                .watermark
                .as_ref()
                .map(|json| redactor.redact_json(json).to_string()),
            cursor: input
                .cursor
                .as_ref()
                .map(|json| redactor.redact_json(json).to_string()),
            number: input.page,
            total: input.total.least,
            now: format_time(input.started),
            item: input.parent.as_ref().map(|parent| parent.item.to_string()),
            outputs: input
                .parent
                .as_ref()
                .map(|parent| Json::of(&parent.context.outputs).to_string()),
        };
        let charset = response.charset_or_utf8(hooks.charset);
        response.body = match input.status {
            StatusMeaning::Success => redactor.redact_data(&response.body, charset),
            StatusMeaning::Empty => Bytes::new(),
            StatusMeaning::Refusal => redactor.redact_body(&response.body, charset),
        };
        let (body, charset) = (response.body.clone(), hooks.charset);
        let text = Box::new(move || {
            response
                .text(charset)
                .map(String::from)
                .map_err(|error| error.to_string())
        });
        let page = Arc::new(PageInput {
            head,
            position,
            body,
            text,
            now: input.started,
            has_paged: input.has_paged,
        });
        Self {
            hooks,
            page,
            redactor,
            message_redactor: input.response.redactor(&hooks.secrets),
            overtime,
            calls: Vec::new(),
            instances: hooks.providers.iter().map(|_| None).collect(),
        }
    }

    /// Calls a hook. Errors come back with its label, and fit for the log.
    pub async fn call<T>(
        &mut self,
        binding: &Binding,
        hook: impl AsyncFnOnce(&mut Instance<'hooks>) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let provider = &self.hooks.providers[binding.provider];
        let instance = self.instances[binding.provider].get_or_insert_with(|| {
            Instance::new(
                &provider.module,
                provider.settings.clone(),
                Some(self.page.clone()),
            )
            .paced_by(self.overtime.clone())
        });
        let started = Instant::now();
        let answer = hook(instance).await;
        let mut call = HookCall {
            hook: binding.label.clone(),
            milliseconds: started.elapsed().as_secs_f64() * 1000.0,
            memory: instance.memory(),
            has_crashed: matches!(answer, Err(CallError::Crashed(_))),
            log: self
                .message_redactor
                .clone()
                .redact(&instance.take_output()),
        };
        let answer = answer.map_err(|error| match error {
            CallError::Refused(why) => CallError::Refused(self.blame(binding, &why)),
            CallError::Crashed(why) => {
                let last_words = std::mem::take(&mut call.log);
                CallError::Crashed(
                    format!("{}\n{last_words}", self.blame(binding, &why))
                        .trim_end()
                        .into(),
                )
            }
        });
        self.calls.push(call);
        answer
    }

    /// Frees the instances' places in the sandbox. Call it only after the last hook.
    pub fn drop_instances(&mut self) {
        self.instances.clear();
    }

    pub fn blame(&self, binding: &Binding, why: &str) -> String {
        let why = self
            .message_redactor
            .clone()
            .redact(&why[..why.floor_char_boundary(1 << 16)]);
        format!("{}: {}", binding.label, excerpt(&why, 1000))
    }
}
