//! Loads the config's modules and gives each hook of a source to one of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::{Binding, Hook, Logic, Provider, Question, Reading};
use crate::config::{Config, HookKind, JQ_MODULE, Place, Source};
use crate::fetch::Route;
use crate::fetch::auth::{Extract, Method};
use crate::json::Json;
use crate::sandbox::{CallError, Instance, Interface, Module, Sandbox};
use crate::wording::excerpt;

const JQ: &[u8] = include_bytes!("../../prebuilt/jq.wasm");

pub struct Loader {
    modules: HashMap<String, Arc<Module>>,
    /// Modules and settings that have passed; many sources share them.
    checked: HashSet<(String, Json)>,
}

impl Loader {
    pub fn new(config: &Config) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut modules = HashMap::new();
        for file in &config.modules {
            let module = sandbox
                .load_file(&file.path, file.sha256.as_deref(), file.limits)
                .map_err(|error| file.place.error(format!("{} {error:#}", file.path.display())))?;
            modules.insert(file.name.clone(), Arc::new(module));
        }
        let mut hooks = config.sources.iter().flat_map(|source| &source.hooks);
        if hooks.any(|choice| matches!(choice.kind, HookKind::Jq { .. }))
            || config.routes().any(|route| token_code(route).is_some())
        {
            modules.insert(
                JQ_MODULE.into(),
                Arc::new(sandbox.load("jq", JQ, None, config.jq_limits)?),
            );
        }
        Ok(Self { modules, checked: HashSet::new() })
    }

    pub fn module(&self, name: &str) -> &Module {
        &self.modules[name]
    }

    /// What finds the token in the answer to the route's login, if it has one.
    pub async fn login_of(&mut self, route: &Route, place: &Place) -> Result<Option<Extract>> {
        let Some(code) = token_code(route) else { return Ok(None) };
        let settings = Json::of(&BTreeMap::from([(Hook::ResponseWatermark.key(), code)]));
        self.check(JQ_MODULE, settings.clone())
            .await
            .map_err(|why| place.error(format!("`auth.token`: {why}")))?;
        let mut logic = Logic::default();
        self.bind(&mut logic, Hook::ResponseWatermark, JQ_MODULE, &settings, "token".into());
        let logic = Arc::new(logic);
        Ok(Some(Arc::new(move |response| {
            let (logic, runtime) = (logic.clone(), tokio::runtime::Handle::current());
            let read = tokio::task::spawn_blocking(move || {
                runtime.block_on(logic.read(&Question::alone(response))).0
            });
            Box::pin(async move {
                let Ok(Reading::Page(page)) = read.await else { return None };
                Some(page.response_watermark?.string()?.into_owned())
                    .filter(|token| !token.is_empty())
            })
        })))
    }

    pub async fn logic_of(&mut self, source: &Source) -> Result<Logic> {
        let mut logic = Logic {
            providers: Vec::new(),
            bindings: Vec::new(),
            format: source.format,
            charset: source.charset,
            secrets: source.route.secrets.clone(),
        };
        let expressions = source.hooks.iter().filter_map(|choice| match &choice.kind {
            HookKind::Jq { code, .. } => Some((choice.hook.key(), Json::of(code))),
            HookKind::Module(_) => None,
        });
        let mut expressions = BTreeMap::from_iter(expressions);
        // jq's `split` looks for an error in an empty page only if no hook does.
        if self.has_module_for(source, Hook::FailWhen) {
            expressions.insert(Hook::FailWhen.key(), Json::of("false"));
        }
        let body = serde_json::json!({"csv": source.csv, "timezone": source.times.zone.name()});
        expressions.insert("body", Json::of(&body));
        let expressions = Json::of(&expressions);

        for choice in &source.hooks {
            let hook = choice.hook;
            match &choice.kind {
                HookKind::Jq { code, written } => {
                    // One at a time, so that an error has its own line.
                    let alone = Json::of(&BTreeMap::from([(hook.key(), code)]));
                    let written = excerpt(written, 120);
                    self.check(JQ_MODULE, alone)
                        .await
                        .map_err(|why| choice.place.error(format!("`{written}`: {why}")))?;
                    self.bind(
                        &mut logic,
                        hook,
                        JQ_MODULE,
                        &expressions,
                        format!("{} `{written}`", hook.key()),
                    );
                }
                HookKind::Module(name) if self.modules[name].exports(hook.interface()) => {
                    self.bind_module(&mut logic, hook, name, source);
                }
                HookKind::Module(name) => {
                    let interface = hook.interface().hook();
                    return Err(choice
                        .place
                        .error(format!("module `{name}` does not export the hook `{interface}`; define it and build again, or write jq here")));
                }
            }
        }
        if let Some(name) = &source.module {
            let is_chosen = |hook| source.hooks.iter().any(|choice| choice.hook == hook);
            for hook in Hook::ALL {
                if self.modules[name].exports(hook.interface())
                    && !is_chosen(hook)
                    && !hook.alternative().is_some_and(is_chosen)
                {
                    self.bind_module(&mut logic, hook, name, source);
                }
            }
            if logic.has(Hook::Watermark) && logic.has(Hook::ResponseWatermark) {
                return Err(source.place.error(format!(
                    "module `{name}` exports both kinds of watermark; pick one, like `watermark = {{ module = \"{name}\" }}`"
                )));
            }
        }
        // Whoever splits the page knows which list the items came from.
        let is_paged = logic.has(Hook::NextUrl) || logic.has(Hook::NextCursor);
        if let Some(&Binding { provider, .. }) = logic.binding(Hook::Split)
            && logic.providers[provider].module.exports(Interface::RowCount)
            && is_paged
            && !logic.has(Hook::CountRows)
        {
            let label = "count_rows, from split".into();
            logic.bindings.push(Binding { hook: Hook::CountRows, provider, label });
        }
        for Provider { name, settings, .. } in
            logic.providers.iter().filter(|provider| provider.name != JQ_MODULE)
        {
            let refusal = |why| {
                source.settings_place.error(format!("module `{name}` refuses its settings: {why}"))
            };
            self.check(name, settings.clone()).await.map_err(refusal)?;
        }
        // There may be thousands of sources.
        logic.providers.shrink_to_fit();
        logic.bindings.shrink_to_fit();
        Ok(logic)
    }

    fn has_module_for(&self, source: &Source, hook: Hook) -> bool {
        match source.hooks.iter().find(|choice| choice.hook == hook) {
            Some(choice) => matches!(choice.kind, HookKind::Module(_)),
            None => source.module.iter().any(|name| self.modules[name].exports(hook.interface())),
        }
    }

    fn bind_module(&self, logic: &mut Logic, hook: Hook, name: &str, source: &Source) {
        let label = format!("{} of module `{name}`", hook.interface().hook());
        self.bind(logic, hook, name, &source.settings, label);
    }

    fn bind(&self, logic: &mut Logic, hook: Hook, name: &str, settings: &Json, label: String) {
        let provider =
            logic.providers.iter().position(|provider| provider.name == name).unwrap_or_else(
                || {
                    let module = self.modules[name].clone();
                    logic.providers.push(Provider {
                        name: name.into(),
                        module,
                        settings: settings.clone(),
                    });
                    logic.providers.len() - 1
                },
            );
        logic.bindings.push(Binding { hook, provider, label });
    }

    async fn check(&mut self, name: &str, settings: Json) -> Result<(), String> {
        let module = &self.modules[name];
        if !module.exports(Interface::SettingsCheck)
            || !self.checked.insert((name.into(), settings.clone()))
        {
            return Ok(());
        }
        let mut instance = Instance::new(module, settings, None);
        instance.check_settings().await.map_err(|error| match error {
            CallError::Refused(why) => excerpt(&why, 1000),
            CallError::Crashed(why) => format!("{why}\n{}", instance.take_output()),
        })
    }
}

fn token_code(route: &Route) -> Option<&String> {
    if let Method::Login(login) = &route.auth.as_ref()?.method {
        login.token.as_ref()
    } else {
        None
    }
}
