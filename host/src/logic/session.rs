//! The instances that read one page, and the view of it that they get.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::{Binding, Call, Logic, Question, StatusMeaning, spell_time};
use crate::request::without_login;
use crate::sandbox::wit::page::{PollPosition, ResponseHead};
use crate::sandbox::{CallError, Instance, Overtime, PageInput};
use crate::secrets::Veil;
use crate::wording::excerpt;

pub(super) struct Session<'logic> {
    logic: &'logic Logic,
    page: Arc<PageInput>,
    /// Has hidden the credentials from the hooks, and can put them back into their answers.
    pub veil: Veil,
    /// Hides every variable in what the hooks print or complain of.
    message_veil: Veil,
    pub overtime: Option<Overtime>,
    pub calls: Vec<Call>,
    instances: Vec<Option<Instance<'logic>>>,
}

impl<'logic> Session<'logic> {
    pub fn new(logic: &'logic Logic, question: &Question, overtime: Option<Overtime>) -> Self {
        let mut veil = question.response.credentials_veil(&logic.secrets);
        let mut response = question.response.clone();
        let head = ResponseHead {
            url: veil.hide_in_url(&without_login(&response.url)),
            status: response.status.as_u16(),
            success: question.is_success(),
            headers: response.veiled_headers(&mut veil),
            links: response
                .links()
                .into_iter()
                .map(|(rel, url)| (rel, veil.hide_in_url(&url)))
                .collect(),
            format: logic.format.unwrap_or_else(|| response.format()).name().into(),
        };
        let position = PollPosition {
            watermark: question.watermark.as_ref().map(|json| veil.hide_in_json(json).to_string()),
            cursor: question.cursor.as_ref().map(|json| veil.hide_in_json(json).to_string()),
            number: question.page,
            total: question.total.least,
            now: spell_time(question.started),
            item: question.parent.as_ref().map(|parent| parent.item.to_string()),
            outputs: question
                .parent
                .as_ref()
                .map(|parent| crate::json::Json::of(&parent.context.outputs).to_string()),
        };
        let charset = response.charset_or_utf8(logic.charset);
        response.body = match question.status {
            StatusMeaning::Success => veil.hide_in_data(&response.body, charset),
            StatusMeaning::Empty => Bytes::new(),
            StatusMeaning::Refusal => veil.hide_in_bytes(&response.body, charset),
        };
        let (body, charset) = (response.body.clone(), logic.charset);
        let text = Box::new(move || {
            response.text(charset).map(String::from).map_err(|error| error.to_string())
        });
        let page = Arc::new(PageInput {
            head,
            position,
            body,
            text,
            now: question.started,
            has_paged: question.has_paged,
        });
        Self {
            logic,
            page,
            veil,
            message_veil: question.response.veil(&logic.secrets),
            overtime,
            calls: Vec::new(),
            instances: logic.providers.iter().map(|_| None).collect(),
        }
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
                .paced_by(self.overtime.clone())
        });
        let started = Instant::now();
        let answer = hook(instance).await;
        let mut call = Call {
            hook: binding.label.clone(),
            milliseconds: started.elapsed().as_secs_f64() * 1000.0,
            memory: instance.memory(),
            has_crashed: matches!(answer, Err(CallError::Crashed(_))),
            log: self.message_veil.clone().hide(&instance.take_output()),
        };
        let answer = answer.map_err(|error| match error {
            CallError::Refused(why) => CallError::Refused(self.blame(binding, &why)),
            CallError::Crashed(why) => {
                let last_words = std::mem::take(&mut call.log);
                CallError::Crashed(
                    format!("{}\n{last_words}", self.blame(binding, &why)).trim_end().into(),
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
        let why = self.message_veil.clone().hide(&why[..why.floor_char_boundary(1 << 16)]);
        format!("{}: {}", binding.label, excerpt(&why, 1000))
    }
}
