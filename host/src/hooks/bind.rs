//! Decides which module answers each hook of a source. [`HookLoader::load_hooks`] turns the
//! source's [`HooksSpec`] into the [`Binding`]s of its [`Hooks`].

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::load::single_jq_expression;
use super::sandbox::Interface;
use super::{Binding, HookLoader, Hooks, Provider};
use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::model::hook::Hook;
use crate::model::module::JQ_MODULE;
use crate::model::source::{HookChoice, HookKind, HooksSpec, SourceSpec};

/// How many characters of a jq expression a message shows.
const MAX_SHOWN_EXPRESSION_LENGTH: usize = 120;

/// Returns whether two copies of a definition get the same from [`HookLoader::load_hooks`], apart
/// from their secrets.
pub fn have_same_hooks(one: &SourceSpec, other: &SourceSpec) -> bool {
    let traits = |source: &SourceSpec| {
        (
            source.times.zone,
            source.has_windows(),
            source.changes.deletes,
        )
    };
    one.hooks == other.hooks && traits(one) == traits(other)
}

impl HookLoader {
    /// Returns the hooks of a source, once its expressions compile and its modules accept their
    /// settings.
    pub async fn load_hooks(&mut self, source: &SourceSpec) -> Result<Hooks> {
        let mut hooks = Hooks {
            format: source.hooks.format,
            charset: source.hooks.charset,
            secrets: source.secrets().clone(),
            ..Hooks::default()
        };
        self.bind_chosen_hooks(&mut hooks, source).await?;
        self.bind_default_module(&mut hooks, source)?;
        bind_implied_count_rows(&mut hooks, source);
        self.check_module_settings(&hooks, &source.hooks).await?;
        hooks.list_paths = self
            .list_paths(&hooks)
            .await
            .map_err(|reason| source.span.error(reason))?;
        // There may be thousands of sources.
        Arc::make_mut(&mut hooks.providers).shrink_to_fit();
        Arc::make_mut(&mut hooks.bindings).shrink_to_fit();
        Ok(hooks)
    }

    /// Binds each hook for which the config has a jq expression or names a module.
    async fn bind_chosen_hooks(&mut self, hooks: &mut Hooks, source: &SourceSpec) -> Result<()> {
        let jq_settings = self.jq_settings(source);
        for HookChoice { hook, span, kind } in &source.hooks.choices {
            match kind {
                HookKind::Jq { code, written } => {
                    let shown = excerpt(written, MAX_SHOWN_EXPRESSION_LENGTH);
                    // Each expression is checked alone, so that an error points at its own line.
                    self.check_settings(JQ_MODULE, single_jq_expression(*hook, code))
                        .await
                        .map_err(|reason| span.error(format!("`{shown}`: {reason}")))?;
                    let provider = self.ensure_provider(hooks, JQ_MODULE, &jq_settings);
                    hooks.bind(Binding {
                        hook: *hook,
                        provider,
                        label: format!("{} `{shown}`", hook.key()),
                    });
                }
                HookKind::Module(name) if self.module_has_hook(name, *hook) => {
                    self.bind_to_module(hooks, *hook, name, &source.hooks);
                }
                HookKind::Module(name) => {
                    let missing = hook.interface().hook_name();
                    return Err(span.error(format!(
                        "module `{name}` does not export the hook `{missing}`; define it and \
                         build again, or write jq here"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Binds each hook that the source's `module` exports, unless the config has made another
    /// choice for that hook or for its alternative.
    fn bind_default_module(&self, hooks: &mut Hooks, source: &SourceSpec) -> Result<()> {
        let spec = &source.hooks;
        let Some(name) = &spec.module else {
            return Ok(());
        };
        let is_chosen = |hook| spec.choice(hook).is_some();
        for hook in Hook::ALL {
            let gives_watermark = matches!(hook, Hook::Watermark | Hook::ResponseWatermark);
            let is_overridden = is_chosen(hook)
                || hook.alternative().is_some_and(is_chosen)
                || (gives_watermark && source.has_windows());
            if self.module_has_hook(name, hook) && !is_overridden {
                self.bind_to_module(hooks, hook, name, spec);
            }
        }
        if hooks.has(Hook::Watermark) && hooks.has(Hook::ResponseWatermark) {
            return Err(source.span.error(format!(
                "module `{name}` exports both kinds of watermark; pick one, like \
                 `watermark = {{ module = \"{name}\" }}`"
            )));
        }
        Ok(())
    }

    /// Lets each of the user's modules check the source's settings.
    async fn check_module_settings(&mut self, hooks: &Hooks, spec: &HooksSpec) -> Result<()> {
        for Provider { name, settings, .. } in hooks.providers.iter() {
            if name == JQ_MODULE {
                continue;
            }
            if let Err(reason) = self.check_settings(name, settings.clone()).await {
                let message = format!("module `{name}` refuses its settings: {reason}");
                return Err(spec.settings_span.error(message));
            }
        }
        Ok(())
    }

    /// Returns the jq module's settings: the source's expressions, and how to parse a body.
    fn jq_settings(&self, source: &SourceSpec) -> Json {
        let mut settings = BTreeMap::new();
        for choice in &source.hooks.choices {
            if let HookKind::Jq { code, .. } = &choice.kind {
                settings.insert(choice.hook.key(), Json::of(code));
            }
        }
        // jq's `split` looks for an error in an empty page only if no hook does.
        if self.is_answered_by_module(&source.hooks, Hook::FailWhen) {
            settings.insert(Hook::FailWhen.key(), Json::of("false"));
        }
        let body = json!({"csv": source.hooks.csv, "timezone": source.times.zone.name()});
        settings.insert("body", Json::of(&body));
        Json::of(&settings)
    }

    /// Returns whether one of the user's modules answers `hook`.
    fn is_answered_by_module(&self, spec: &HooksSpec, hook: Hook) -> bool {
        if let Some(choice) = spec.choice(hook) {
            return matches!(choice.kind, HookKind::Module(_));
        }
        let default_module = spec.module.as_ref();
        default_module.is_some_and(|name| self.module_has_hook(name, hook))
    }

    fn module_has_hook(&self, name: &str, hook: Hook) -> bool {
        self.module(name).exports(hook.interface())
    }

    fn bind_to_module(&self, hooks: &mut Hooks, hook: Hook, name: &str, spec: &HooksSpec) {
        let provider = self.ensure_provider(hooks, name, &spec.settings);
        hooks.bind(Binding {
            hook,
            provider,
            label: format!("{} of module `{name}`", hook.interface().hook_name()),
        });
    }
}

/// Gives `count_rows` to the provider of `split`, if the source is paged and has no such hook.
/// Whoever splits the page knows which list the items came from.
fn bind_implied_count_rows(hooks: &mut Hooks, source: &SourceSpec) {
    let Some(&Binding { provider, .. }) = hooks.binding(Hook::Split) else {
        return;
    };
    let can_count = hooks.providers[provider]
        .module
        .exports(Interface::RowCount);
    // A listing that finds deletions may have to go from page to page by the watermark.
    let is_paged = hooks.has(Hook::NextUrl)
        || hooks.has(Hook::NextCursor)
        || (source.changes.deletes && source.fetch.request.mentions("watermark"));
    if can_count && is_paged && !hooks.has(Hook::CountRows) {
        hooks.bind(Binding {
            hook: Hook::CountRows,
            provider,
            label: "count_rows, from split".into(),
        });
    }
}

impl Hook {
    /// Returns the interface that a module exports for this hook.
    fn interface(self) -> Interface {
        match self {
            Self::RetryWhen | Self::ResetWhen | Self::FailWhen => Interface::ResponseCheck,
            Self::Until => Interface::TerminalCondition,
            Self::Split => Interface::Split,
            Self::Key => Interface::IdempotencyKey,
            Self::Watermark => Interface::Watermark,
            Self::Compare => Interface::Comparison,
            Self::DeletedWhen => Interface::DeletionCheck,
            Self::ResponseWatermark => Interface::ResponseWatermark,
            Self::CountRows => Interface::RowCount,
            Self::NextUrl | Self::NextCursor => Interface::Paging,
        }
    }
}
