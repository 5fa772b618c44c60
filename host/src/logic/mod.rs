//! Which module answers each of a source's hooks, and what they make of a response.

mod hook;
mod load;
mod read;
pub mod record;
mod session;

use std::sync::Arc;
use std::time::Duration;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

pub use hook::Hook;
pub use load::Loader;

use crate::Timestamp;
use crate::fetch::{Format, Response};
use crate::json::{Fingerprint, Json};
use crate::sandbox::{Limits, Module};
use crate::secrets::Secrets;

/// One source's hooks, loaded and checked.
#[derive(Clone, Default)]
pub struct Logic {
    providers: Vec<Provider>,
    bindings: Vec<Binding>,
    format: Option<Format>,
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

impl Logic {
    pub fn has(&self, hook: Hook) -> bool {
        self.binding(hook).is_some()
    }

    /// Changes when the hooks could answer differently.
    pub fn digest(&self) -> String {
        let hooks = self.bindings.iter().map(|binding| {
            let provider = &self.providers[binding.provider];
            (binding.hook.key(), &provider.module.sha256, &provider.settings)
        });
        let all = Json::of(&(
            Vec::from_iter(hooks),
            self.format.map(Format::name),
            self.charset.map(Encoding::name),
        ));
        hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(all.text())[..16])
    }

    /// Returns how many instances one page takes.
    pub fn instances(&self) -> u32 {
        self.providers.len() as u32
    }

    pub fn limits(&self) -> Vec<Limits> {
        self.providers.iter().map(|provider| provider.module.limits).collect()
    }

    /// For a recording, which has none left to hide, whatever today's variables are.
    pub fn without_secrets(&self) -> Self {
        Self { secrets: Secrets::default(), ..self.clone() }
    }

    fn binding(&self, hook: Hook) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.hook == hook)
    }
}

/// A response, with what the hooks may know about the poll.
#[derive(Clone)]
pub struct Question {
    pub response: Response,
    pub status: StatusMeaning,
    pub received: Timestamp,
    pub watermark: Option<Json>,
    pub cursor: Option<Json>,
    pub page: u64,
    /// The rows of the poll's earlier pages.
    pub total: Rows,
    /// Whether the paging hook has ever given this source a page.
    pub has_paged: bool,
    pub started: Timestamp,
    pub until: AskUntil,
    pub parent: Option<crate::poll::Parent>,
}

/// What a source's config makes of a response's status.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StatusMeaning {
    Success,
    /// It is listed under `empty`: there are no items and no next page, whatever the body says.
    Empty,
    Refusal,
}

/// A number of the API's rows. The two differ where it is unclear which list is paged.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rows {
    pub least: u64,
    pub most: u64,
}

impl Rows {
    pub fn exactly(count: u64) -> Self {
        Self { least: count, most: count }
    }
}

impl Question {
    pub fn is_success(&self) -> bool {
        self.status == StatusMeaning::Success
    }

    /// For a response that is no part of a poll.
    pub fn alone(response: Response) -> Self {
        let now = chrono::Utc::now();
        Self {
            response,
            status: StatusMeaning::Success,
            received: now,
            watermark: None,
            cursor: None,
            page: 1,
            total: Rows::default(),
            has_paged: false,
            started: now,
            until: AskUntil::No,
            parent: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AskUntil {
    /// There is no wait, or an earlier page has ended it.
    No,
    /// A pending response is read no further; it may not even have items.
    BeforeItems,
    AlongWithItems,
}

/// What the hooks say. Its messages hold no secrets.
pub enum Reading {
    /// Repeat the request, after at least this long.
    Retry(Duration),
    Reset,
    /// The status is no success, and no hook knows better.
    Refused,
    /// A hook has found an error inside a success.
    Failed(String),
    /// A hook has itself failed.
    Broken(String),
    Pending(Option<Duration>),
    Page(Page),
}

impl Reading {
    /// A word or two that recordings keep, so they must not change.
    pub fn verdict(&self) -> String {
        let pending = |delay: &Option<Duration>| match delay {
            Some(delay) => format!("pending for {}", crate::wording::duration(*delay)),
            None => "pending".into(),
        };
        match self {
            Self::Retry(Duration::ZERO) => "retry".into(),
            Self::Retry(delay) => format!("retry after {}", crate::wording::duration(*delay)),
            Self::Reset => "reset".into(),
            Self::Refused => "refused".into(),
            Self::Failed(_) => "fail".into(),
            Self::Broken(_) => "error".into(),
            Self::Pending(delay)
            | Self::Page(Page { progress: Some(Progress::Pending(delay)), .. }) => pending(delay),
            Self::Page(Page { progress: Some(Progress::Done), .. }) => "done".into(),
            Self::Page(_) => "accept".into(),
        }
    }
}

/// What one call of a hook cost and printed.
#[derive(Serialize)]
pub struct Call {
    pub hook: String,
    /// A module's first call includes making its instance.
    pub milliseconds: f64,
    /// The instance's bytes, after the call.
    pub memory: u64,
    pub log: String,
    #[serde(skip)]
    pub has_crashed: bool,
}

#[derive(Default, Clone)]
pub struct Page {
    pub items: Vec<Item>,
    pub rows: Rows,
    pub response_watermark: Option<Json>,
    pub next: Option<Next>,
    /// `next` as the hook spelt it, if it is a URL.
    pub link: Option<String>,
    pub progress: Option<Progress>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    pub data: Json,
    /// What is compared with earlier items.
    pub content: Fingerprint,
    /// The error makes the item a dead letter.
    pub labels: Result<Labels, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Labels {
    pub key: Option<String>,
    pub watermark: Option<Json>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Url(url::Url),
    Cursor(Json),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    Pending(Option<Duration>),
    Done,
}

/// A time as hooks, templates and events see it.
pub fn spell_time(time: Timestamp) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}
