//! A [`HookLoader`] compiles the config's modules once, and lets each check the settings that it is
//! given. `bind.rs` and `login.rs` add the methods that make [`Hooks`] of those modules.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::sandbox::{CallError, Instance, Interface, Module, Sandbox};
use super::slices::{ListPaths, SLICEABLE_FORMATS};
use super::{Hooks, MAX_REASON_LENGTH, Provider};
use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::model::hook::Hook;
use crate::model::module::{JQ_MODULE, ModuleLimits, ModuleSpec};

/// The compiled modules of one config, from which each source gets its [`Hooks`].
#[derive(Clone)]
pub struct HookLoader {
    modules: HashMap<String, Arc<Module>>,
    /// The module names and settings that have passed their check. Many sources share them.
    checked: HashSet<(String, Json)>,
    /// What each module has said of its list, for each of its settings.
    list_paths: HashMap<(String, Json), Arc<ListPaths>>,
}

impl HookLoader {
    /// Loads the user's modules, and the jq module if `jq_limits` are given.
    pub fn new(specs: &[ModuleSpec], jq_limits: Option<ModuleLimits>) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut modules = HashMap::new();
        for spec in specs {
            let path = spec.path.display();
            let module = sandbox
                .load_file(&spec.path, spec.sha256.as_deref(), spec.limits)
                .map_err(|error| spec.span.error(format!("{path} {error:#}")))?;
            modules.insert(spec.name.clone(), Arc::new(module));
        }
        if let Some(limits) = jq_limits {
            let jq = sandbox.load_jq(limits)?;
            modules.insert(JQ_MODULE.into(), Arc::new(jq));
        }
        Ok(Self {
            modules,
            checked: HashSet::new(),
            list_paths: HashMap::new(),
        })
    }

    /// Returns the module with this name. It panics if the config has none.
    pub fn module(&self, name: &str) -> &Module {
        &self.modules[name]
    }

    /// Returns whether the modules of `hooks`, which another loader has made, are the same here.
    pub fn has_modules_of(&self, hooks: &Hooks) -> bool {
        hooks.providers.iter().all(|Provider { name, module, .. }| {
            let own = self.modules.get(name);
            own.is_some_and(|own| own.sha256 == module.sha256 && own.limits == module.limits)
        })
    }

    /// Returns the index of the module `name` among the providers of `hooks`. A module that is not
    /// among them yet is added, with these `settings`.
    pub(super) fn ensure_provider(&self, hooks: &mut Hooks, name: &str, settings: &Json) -> usize {
        let providers = Arc::make_mut(&mut hooks.providers);
        if let Some(index) = providers.iter().position(|provider| provider.name == name) {
            return index;
        }
        providers.push(Provider {
            name: name.into(),
            module: self.modules[name].clone(),
            settings: settings.clone(),
        });
        providers.len() - 1
    }

    /// Lets the module `name` check its settings, and returns its reason if it refuses them.
    pub(super) async fn check_settings(
        &mut self,
        name: &str,
        settings: Json,
    ) -> Result<(), String> {
        let module = &self.modules[name];
        if !module.exports(Interface::SettingsCheck) {
            return Ok(());
        }
        let cache_key = (name.into(), settings.clone());
        if self.checked.contains(&cache_key) {
            return Ok(());
        }
        let mut instance = Instance::new(module, settings, None);
        match instance.check_settings().await {
            Ok(()) => {
                self.checked.insert(cache_key);
                Ok(())
            }
            Err(CallError::Refused(reason)) => Err(excerpt(&reason, MAX_REASON_LENGTH)),
            Err(CallError::Crashed(reason)) => Err(format!("{reason}\n{}", instance.take_output())),
        }
    }

    /// Asks the module that has all of the `hooks` where its list is. If the hooks come from several
    /// modules, none of them knows what the others need, so the result is empty.
    pub(super) async fn list_paths(&mut self, hooks: &Hooks) -> Result<Arc<ListPaths>, String> {
        let [provider] = &hooks.providers[..] else {
            return Ok(Arc::default());
        };
        if !hooks.has(Hook::Split) || !provider.module.exports(Interface::RecordList) {
            return Ok(Arc::default());
        }
        let cache_key = (provider.name.clone(), provider.settings.clone());
        if let Some(paths) = self.list_paths.get(&cache_key) {
            return Ok(paths.clone());
        }
        let paths = ask_for_list_paths(provider).await.map_err(|reason| {
            let reason = excerpt(&hooks.secrets.redact(&reason), MAX_REASON_LENGTH);
            format!("list_path of module `{}`: {reason}", provider.name)
        })?;
        let paths = Arc::new(paths);
        self.list_paths.insert(cache_key, paths.clone());
        Ok(paths)
    }
}

async fn ask_for_list_paths(provider: &Provider) -> Result<ListPaths, String> {
    let mut instance = Instance::new(&provider.module, provider.settings.clone(), None);
    let mut paths = ListPaths::new();
    for format in SLICEABLE_FORMATS {
        let answer = instance.list_path(format.name()).await;
        let text = answer.map_err(CallError::into_message)?;
        let path: Option<Vec<String>> = serde_json::from_str(&text)
            .map_err(|_| format!("expected a list of names or null, not {text}"))?;
        paths.extend(path.map(|path| (format, path)));
    }
    Ok(paths)
}

/// Returns the settings that give the jq module one expression, for one hook.
pub(super) fn single_jq_expression(hook: Hook, code: &str) -> Json {
    Json::of(&BTreeMap::from([(hook.key(), code)]))
}
