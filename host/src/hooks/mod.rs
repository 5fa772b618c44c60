//! Which module answers each of a source's hooks, and what they make of a response.

mod load;
mod read;
pub mod sandbox;
mod session;

use std::sync::Arc;

use encoding_rs::Encoding;

pub use load::HookLoader;

use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::model::hook::Hook;
use crate::model::module::ModuleLimits;
use crate::model::response::BodyFormat;
use sandbox::Module;

/// One source's hooks, loaded and checked.
#[derive(Clone, Default)]
pub struct Hooks {
    providers: Vec<Provider>,
    bindings: Vec<Binding>,
    format: Option<BodyFormat>,
    charset: Option<&'static Encoding>,
    secrets: Secrets,
}

/// A module with the settings that this source gives it. jq is one too.
#[derive(Clone)]
struct Provider {
    name: String,
    module: Arc<Module>,
    settings: Json,
}

#[derive(Clone)]
struct Binding {
    hook: Hook,
    /// An index into `providers`.
    provider: usize,
    /// How messages name it: "split `.items[]`", or "split of module `orders`".
    label: String,
}

impl Hooks {
    pub fn has(&self, hook: Hook) -> bool {
        self.binding(hook).is_some()
    }

    /// Changes when the hooks could answer differently.
    pub fn digest(&self) -> String {
        let hooks = self.bindings.iter().map(|binding| {
            let provider = &self.providers[binding.provider];
            (
                binding.hook.key(),
                &provider.module.sha256,
                &provider.settings,
            )
        });
        let all = Json::of(&(
            Vec::from_iter(hooks),
            self.format.map(BodyFormat::name),
            self.charset.map(Encoding::name),
        ));
        hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(all.text())[..16])
    }

    /// Returns how many instances one page takes.
    pub fn instances(&self) -> u32 {
        self.providers.len() as u32
    }

    pub fn limits(&self) -> Vec<ModuleLimits> {
        self.providers
            .iter()
            .map(|provider| provider.module.limits)
            .collect()
    }

    /// For a recording, which has none left to hide, whatever today's variables are.
    pub fn without_secrets(&self) -> Self {
        Self {
            secrets: Secrets::default(),
            ..self.clone()
        }
    }

    fn binding(&self, hook: Hook) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.hook == hook)
    }
}
