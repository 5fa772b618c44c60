//! Loads the config's modules and gives each hook of a source to one of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::sandbox::{CallError, Instance, Interface, Module, Sandbox};
use super::{Binding, Hooks, Provider};
use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::model::auth::TokenExtractor;
use crate::model::connection::HttpConfig;
use crate::model::hook::{Hook, HookInput, HookOutcome};
use crate::model::module::{JQ_MODULE, ModuleLimits, ModuleSpec};
use crate::model::source::{HookKind, SourceSpec};
use crate::model::span::Span;

const JQ: &[u8] = include_bytes!("../../prebuilt/jq.wasm");

#[derive(Clone)]
pub struct HookLoader {
    modules: HashMap<String, Arc<Module>>,
    /// Modules and settings that have passed; many sources share them.
    checked: HashSet<(String, Json)>,
}

impl HookLoader {
    /// Loads the user's modules, and the jq module if it has `jq_limits`.
    pub fn new(specs: &[ModuleSpec], jq_limits: Option<ModuleLimits>) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut modules = HashMap::new();
        for file in specs {
            let module = sandbox
                .load_file(&file.path, file.sha256.as_deref(), file.limits)
                .map_err(|error| {
                    file.span
                        .error(format!("{} {error:#}", file.path.display()))
                })?;
            modules.insert(file.name.clone(), Arc::new(module));
        }
        if let Some(limits) = jq_limits {
            modules.insert(
                JQ_MODULE.into(),
                Arc::new(sandbox.load("jq", JQ, None, limits)?),
            );
        }
        Ok(Self {
            modules,
            checked: HashSet::new(),
        })
    }

    pub fn module(&self, name: &str) -> &Module {
        &self.modules[name]
    }

    /// What finds the token in the answer to the route's login, if it has one.
    pub async fn login_of(
        &mut self,
        http: &HttpConfig,
        span: &Span,
    ) -> Result<Option<TokenExtractor>> {
        let Some(code) = http
            .auth
            .as_ref()
            .and_then(|auth| auth.scheme.token_expression())
        else {
            return Ok(None);
        };
        let settings = Json::of(&BTreeMap::from([(Hook::ResponseWatermark.key(), code)]));
        self.check(JQ_MODULE, settings.clone())
            .await
            .map_err(|why| span.error(format!("`auth.token`: {why}")))?;
        let mut hooks = Hooks::default();
        self.bind(
            &mut hooks,
            Hook::ResponseWatermark,
            JQ_MODULE,
            &settings,
            "token".into(),
        );
        let hooks = Arc::new(hooks);
        Ok(Some(Arc::new(move |response| {
            let (hooks, runtime) = (hooks.clone(), tokio::runtime::Handle::current());
            let read = tokio::task::spawn_blocking(move || {
                runtime.block_on(hooks.read(&HookInput::alone(response))).0
            });
            Box::pin(async move {
                let Ok(HookOutcome::Page(page)) = read.await else {
                    return None;
                };
                Some(page.response_watermark?.string()?.into_owned())
                    .filter(|token| !token.is_empty())
            })
        })))
    }

    pub async fn hooks_of(&mut self, source: &SourceSpec) -> Result<Hooks> {
        let mut hooks = Hooks {
            providers: Vec::new(),
            bindings: Vec::new(),
            format: source.hooks.format,
            charset: source.hooks.charset,
            secrets: source.secrets().clone(),
        };
        let expressions = source
            .hooks
            .choices
            .iter()
            .filter_map(|choice| match &choice.kind {
                HookKind::Jq { code, .. } => Some((choice.hook.key(), Json::of(code))),
                HookKind::Module(_) => None,
            });
        let mut expressions = BTreeMap::from_iter(expressions);
        // jq's `split` looks for an error in an empty page only if no hook does.
        if self.has_module_for(source, Hook::FailWhen) {
            expressions.insert(Hook::FailWhen.key(), Json::of("false"));
        }
        let body =
            serde_json::json!({"csv": source.hooks.csv, "timezone": source.times.zone.name()});
        expressions.insert("body", Json::of(&body));
        let expressions = Json::of(&expressions);

        for choice in &source.hooks.choices {
            let hook = choice.hook;
            match &choice.kind {
                HookKind::Jq { code, written } => {
                    // One at a time, so that an error has its own line.
                    let alone = Json::of(&BTreeMap::from([(hook.key(), code)]));
                    let written = excerpt(written, 120);
                    self.check(JQ_MODULE, alone)
                        .await
                        .map_err(|why| choice.span.error(format!("`{written}`: {why}")))?;
                    self.bind(
                        &mut hooks,
                        hook,
                        JQ_MODULE,
                        &expressions,
                        format!("{} `{written}`", hook.key()),
                    );
                }
                HookKind::Module(name) if self.modules[name].exports(hook.interface()) => {
                    self.bind_module(&mut hooks, hook, name, source);
                }
                HookKind::Module(name) => {
                    let interface = hook.interface().hook();
                    return Err(choice
                        .span
                        .error(format!("module `{name}` does not export the hook `{interface}`; define it and build again, or write jq here")));
                }
            }
        }
        if let Some(name) = &source.hooks.module {
            let is_chosen = |hook| {
                source
                    .hooks
                    .choices
                    .iter()
                    .any(|choice| choice.hook == hook)
            };
            for hook in Hook::ALL {
                if self.modules[name].exports(hook.interface())
                    && !is_chosen(hook)
                    && !hook.alternative().is_some_and(is_chosen)
                {
                    self.bind_module(&mut hooks, hook, name, source);
                }
            }
            if hooks.has(Hook::Watermark) && hooks.has(Hook::ResponseWatermark) {
                return Err(source.span.error(format!(
                    "module `{name}` exports both kinds of watermark; pick one, like `watermark = {{ module = \"{name}\" }}`"
                )));
            }
        }
        // Whoever splits the page knows which list the items came from.
        let is_paged = hooks.has(Hook::NextUrl) || hooks.has(Hook::NextCursor);
        if let Some(&Binding { provider, .. }) = hooks.binding(Hook::Split)
            && hooks.providers[provider]
                .module
                .exports(Interface::RowCount)
            && is_paged
            && !hooks.has(Hook::CountRows)
        {
            let label = "count_rows, from split".into();
            hooks.bindings.push(Binding {
                hook: Hook::CountRows,
                provider,
                label,
            });
        }
        for Provider { name, settings, .. } in hooks
            .providers
            .iter()
            .filter(|provider| provider.name != JQ_MODULE)
        {
            let refusal = |why| {
                source
                    .hooks
                    .settings_span
                    .error(format!("module `{name}` refuses its settings: {why}"))
            };
            self.check(name, settings.clone()).await.map_err(refusal)?;
        }
        // There may be thousands of sources.
        hooks.providers.shrink_to_fit();
        hooks.bindings.shrink_to_fit();
        Ok(hooks)
    }

    fn has_module_for(&self, source: &SourceSpec, hook: Hook) -> bool {
        match source
            .hooks
            .choices
            .iter()
            .find(|choice| choice.hook == hook)
        {
            Some(choice) => matches!(choice.kind, HookKind::Module(_)),
            None => source
                .hooks
                .module
                .iter()
                .any(|name| self.modules[name].exports(hook.interface())),
        }
    }

    fn bind_module(&self, hooks: &mut Hooks, hook: Hook, name: &str, source: &SourceSpec) {
        let label = format!("{} of module `{name}`", hook.interface().hook());
        self.bind(hooks, hook, name, &source.hooks.settings, label);
    }

    fn bind(&self, hooks: &mut Hooks, hook: Hook, name: &str, settings: &Json, label: String) {
        let provider = hooks
            .providers
            .iter()
            .position(|provider| provider.name == name)
            .unwrap_or_else(|| {
                let module = self.modules[name].clone();
                hooks.providers.push(Provider {
                    name: name.into(),
                    module,
                    settings: settings.clone(),
                });
                hooks.providers.len() - 1
            });
        hooks.bindings.push(Binding {
            hook,
            provider,
            label,
        });
    }

    async fn check(&mut self, name: &str, settings: Json) -> Result<(), String> {
        let module = &self.modules[name];
        if !module.exports(Interface::SettingsCheck)
            || !self.checked.insert((name.into(), settings.clone()))
        {
            return Ok(());
        }
        let mut instance = Instance::new(module, settings, None);
        instance
            .check_settings()
            .await
            .map_err(|error| match error {
                CallError::Refused(why) => excerpt(&why, 1000),
                CallError::Crashed(why) => format!("{why}\n{}", instance.take_output()),
            })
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
            Self::ResponseWatermark => Interface::ResponseWatermark,
            Self::CountRows => Interface::RowCount,
            Self::NextUrl | Self::NextCursor => Interface::Paging,
        }
    }
}
