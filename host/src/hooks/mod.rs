//! Runs a source's hooks: the jq expressions and WebAssembly modules that make sense of a response.
//!
//! When the config is loaded, a [`HookLoader`] compiles the modules and makes each source's
//! [`Hooks`]. Those hold a [`Binding`] for each hook of the source, which names the [`Provider`]
//! that answers it. jq is a module like any other, whose settings are the expressions.
//!
//! For each response, [`Hooks::read`] leads from a [`HookInput`] to a [`HookOutcome`]:
//!
//! 1. A [`session::HookSession`] redacts the credentials in the input. It gives each provider one
//!    [`sandbox::Instance`], which starts with its first call and lives for this page only.
//! 2. `retry_when`, `reset_when` and `fail_when` may end the read with `Retry`, `Reset` or
//!    `Failed`. If none does, a status that is no success ends it with `Refused`.
//! 3. `until` says how a wait stands, and may end the read with `Pending` or `Failed`.
//! 4. `split` gives the items. `key`, `watermark`, `compare` and `deleted_when` label each of them.
//! 5. `response_watermark`, `count_rows`, and `next_url` or `next_cursor` complete the `Page`.
//!
//! A large body is first cut into slices, if the hooks allow that: see [`slices`]. Step 4 then runs
//! once for each slice, and the other steps once for the page.
//!
//! Every answer is validated, since a module may return anything. A hook that crashes, or whose
//! answer is unusable, ends the read with `Broken`. The exception is a bad label of one
//! item, which only makes that item a dead letter.
//!
//! [`HookInput`]: crate::model::hook::HookInput
//! [`HookOutcome`]: crate::model::hook::HookOutcome

mod answers;
mod bind;
mod labels;
mod load;
mod login;
mod read;
pub mod sandbox;
mod session;
pub mod slices;

use std::sync::Arc;

use encoding_rs::Encoding;
use sha2::{Digest, Sha256};

pub use bind::have_same_hooks;
pub use load::HookLoader;
pub use read::Part;

use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::model::hook::Hook;
use crate::model::module::ModuleLimits;
use crate::model::response::BodyFormat;
use crate::model::source::{HooksSpec, SourceSpec};
use sandbox::Module;
use slices::ListPaths;

/// How many bytes of the SHA-256 hash [`Hooks::digest`] keeps.
const DIGEST_BYTES: usize = 16;
/// How many characters of a module's own error a message shows.
const MAX_REASON_LENGTH: usize = 1000;

/// One source's hooks, loaded and checked.
#[derive(Clone, Default)]
pub struct Hooks {
    providers: Arc<Vec<Provider>>,
    bindings: Arc<Vec<Binding>>,
    /// The body format that the config sets, in place of the one that a response declares.
    format: Option<BodyFormat>,
    /// The character set that the config sets.
    charset: Option<&'static Encoding>,
    secrets: Secrets,
    /// Where the hooks have their list, for the formats that they can read in slices.
    list_paths: Arc<ListPaths>,
}

/// A module with the settings that one source gives it. jq is a provider too.
#[derive(Clone)]
struct Provider {
    name: String,
    module: Arc<Module>,
    settings: Json,
}

/// The assignment of one hook to the provider that answers it.
#[derive(Clone)]
struct Binding {
    hook: Hook,
    /// An index into [`Hooks::providers`].
    provider: usize,
    /// How messages name the hook: "split `.items[]`", or "split of module `orders`".
    label: String,
}

impl Hooks {
    /// Returns whether the source has this hook.
    pub fn has(&self, hook: Hook) -> bool {
        self.binding(hook).is_some()
    }

    /// Returns whether the hooks can read a body in slices, in some format.
    pub fn can_read_slices(&self) -> bool {
        !self.list_paths.is_empty()
    }

    /// Returns a hash that changes whenever the hooks could answer differently.
    pub fn digest(&self) -> String {
        let mut hooks = Vec::new();
        for binding in self.bindings.iter() {
            let Provider {
                module, settings, ..
            } = &self.providers[binding.provider];
            hooks.push((binding.hook.key(), &module.sha256, settings));
        }
        let format = self.format.map(BodyFormat::name);
        let charset = self.charset.map(Encoding::name);
        let description = Json::of(&(hooks, format, charset));
        hex::encode(&Sha256::digest(description.text())[..DIGEST_BYTES])
    }

    /// Returns a text that changes whenever the `compare` hook could answer differently.
    pub fn comparison_id(&self, spec: &HooksSpec) -> Option<String> {
        let provider = &self.providers[self.binding(Hook::Compare)?.provider];
        let description = match spec.jq_code(Hook::Compare) {
            Some(code) => Json::of(code),
            None => Json::of(&(&provider.module.sha256, &provider.settings)),
        };
        Some(hex::encode(description.fingerprint().0))
    }

    /// Returns how many instances it takes to read one page.
    pub fn instances(&self) -> u32 {
        self.providers.len() as u32
    }

    /// Returns the limits of each module that the source uses.
    pub fn limits(&self) -> Vec<ModuleLimits> {
        self.providers
            .iter()
            .map(|provider| provider.module.limits)
            .collect()
    }

    /// Returns a copy that knows no secrets, to replay a recording with. A recording has none left
    /// to redact, whatever today's variables are.
    pub fn without_secrets(&self) -> Self {
        Self {
            secrets: Secrets::default(),
            ..self.clone()
        }
    }

    /// Returns a copy for a `source` that has the same hooks and its own secrets.
    pub fn for_sibling(&self, source: &SourceSpec) -> Self {
        Self {
            secrets: source.secrets().clone(),
            ..self.clone()
        }
    }

    fn bind(&mut self, binding: Binding) {
        Arc::make_mut(&mut self.bindings).push(binding);
    }

    fn binding(&self, hook: Hook) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.hook == hook)
    }
}
