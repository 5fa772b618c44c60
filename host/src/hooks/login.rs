//! Makes a [`TokenExtractor`] of the jq expression in `auth.token`. The expression runs as the
//! `response_watermark` hook, which likewise takes one value from a whole response.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::load::single_jq_expression;
use super::{Binding, HookLoader, Hooks};
use crate::model::auth::TokenExtractor;
use crate::model::connection::HttpConfig;
use crate::model::hook::{Hook, HookInput, HookOutcome};
use crate::model::module::JQ_MODULE;
use crate::model::span::Span;

impl HookLoader {
    /// Returns the function that finds the token in the response to a login, if the HTTP config
    /// has an expression for that. An error points at `span`.
    pub async fn load_token_extractor(
        &mut self,
        http: &HttpConfig,
        span: &Span,
    ) -> Result<Option<TokenExtractor>> {
        let auth = http.auth.as_ref();
        let Some(code) = auth.and_then(|auth| auth.scheme.token_expression()) else {
            return Ok(None);
        };
        let settings = single_jq_expression(Hook::ResponseWatermark, code);
        self.check_settings(JQ_MODULE, settings.clone())
            .await
            .map_err(|reason| span.error(format!("`auth.token`: {reason}")))?;

        let mut hooks = Hooks::default();
        let provider = self.ensure_provider(&mut hooks, JQ_MODULE, &settings);
        hooks.bind(Binding {
            hook: Hook::ResponseWatermark,
            provider,
            label: "token".into(),
        });
        Ok(Some(token_extractor(Arc::new(hooks))))
    }
}

fn token_extractor(hooks: Arc<Hooks>) -> TokenExtractor {
    Arc::new(move |response| {
        let hooks = hooks.clone();
        let runtime = Handle::current();
        // A hook computes on the thread that polls it, which must not be an async worker.
        let task = spawn_blocking(move || {
            let input = HookInput::alone(response);
            let (outcome, _calls) = runtime.block_on(hooks.read(&input));
            outcome
        });
        Box::pin(async move { token_in(task.await.ok()?) })
    })
}

/// Returns the expression's result, if that is a string and not empty.
fn token_in(outcome: HookOutcome) -> Option<String> {
    let HookOutcome::Page(page) = outcome else {
        return None;
    };
    let token = page.response_watermark?.string()?.into_owned();
    if token.is_empty() { None } else { Some(token) }
}
