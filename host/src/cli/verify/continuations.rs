//! The ways in which a poll might go on after its last page. Each is a [`Continuation`]: a request to
//! try, and the lines of the config that would send it.

use http::Method;
use url::Url;

use super::report::config_line;
use crate::cli::sampling::{OFFSET_HOOK, Offer, Offers, SampledPage};
use crate::model::hook::Hook;
use crate::model::page::NextPage;
use crate::model::request::follow;
use crate::model::source::SourceSpec;

/// One guess at the page after the last.
pub(super) struct Continuation {
    /// The page to request, if that can be done without changing the config.
    pub page: Option<NextPage>,
    hook: Hook,
    expression: String,
    /// The parameter that takes the cursor.
    parameter: Option<String>,
}

/// Returns the continuations after the `last` page, from the likeliest on. There is at least one.
pub(super) fn guess(last: &SampledPage, offers: &Offers, source: &SourceSpec) -> Vec<Continuation> {
    let url = &last.input.response.url;
    let request = &source.fetch.request;
    let by_cursor = |parameter: &str, value: &str, expression: &str| Continuation {
        page: (request.method == Method::GET)
            .then(|| NextPage::Url(with_parameter(url, parameter, value))),
        hook: Hook::NextCursor,
        expression: expression.into(),
        parameter: Some(parameter.into()),
    };
    let mut found = Vec::new();
    let offer: Option<&Offer> = offers
        .next
        .iter()
        .find(|offer| offer.is_link())
        .or(offers.next.first())
        .or(offers.possible.first());
    match offer {
        Some(link) if link.is_link() => {
            return vec![Continuation {
                page: follow(url, &link.value.plain_text())
                    .ok()
                    .map(NextPage::Url),
                hook: Hook::NextUrl,
                expression: link.expression.clone(),
                parameter: None,
            }];
        }
        Some(token) if request.mentions("cursor") => {
            let page = Some(NextPage::Cursor(token.value.clone()));
            return vec![Continuation {
                page,
                ..by_cursor("cursor", "", &token.expression)
            }];
        }
        Some(token) => {
            let mut names = token.parameter_names();
            names.shift_remove("next");
            names.extend(["cursor", "after"].map(String::from));
            let value = token.value.plain_text();
            return names
                .iter()
                .map(|name| by_cursor(name, &value, &token.expression))
                .collect();
        }
        None => {}
    }
    let position = &last.input.position;
    let rows = (position.total.least + last.rows).to_string();
    found.extend(["offset", "skip"].map(|name| by_cursor(name, &rows, OFFSET_HOOK)));
    // If the last page's own number gives other items, the API counts from zero.
    let numbers = [(position.page, "$page"), (position.page + 1, "$page + 1")];
    found.extend(numbers.map(|(number, next)| {
        by_cursor(
            "page",
            &number.to_string(),
            &format!("select($count > 0) | {next}"),
        )
    }));
    let hooks = [Hook::Split, Hook::Key].map(|hook| source.hooks.jq_code(hook));
    if let ([Some(split), Some(key)], Some(id)) = (
        hooks,
        last.items.last().and_then(|item| item.key.as_deref()),
    ) {
        found.push(by_cursor(
            "starting_after",
            id,
            &format!("select($count > 0) | last({split}) | {key}"),
        ));
    }
    found
}

fn with_parameter(url: &Url, parameter: &str, value: &str) -> Url {
    let others: Vec<_> = url
        .query_pairs()
        .filter(|(name, _)| name != parameter)
        .collect();
    let mut changed = url.clone();
    changed
        .query_pairs_mut()
        .clear()
        .extend_pairs(others)
        .append_pair(parameter, value);
    changed
}

impl Continuation {
    /// Returns the lines for the config. `is_proved` says that its request has given unread items.
    pub fn fix(&self, source: &SourceSpec, is_proved: bool) -> String {
        let mut fix = config_line(self.hook.key(), &self.expression);
        if let Some(other) = self
            .hook
            .alternative()
            .filter(|other| source.hooks.choice(*other).is_some())
        {
            fix += &format!("  # in place of `{}`", other.key());
        }
        let has_entries = source
            .hooks
            .jq_code(Hook::Split)
            .is_some_and(|split| split.starts_with(".entries"));
        if has_entries
            && [".feed", ".rss"]
                .iter()
                .any(|root| self.expression.starts_with(root))
        {
            fix += "\nformat = \"xml\"  # this needs another `split` and `key`, which `poller init` finds";
        }
        let uses = |variable| source.fetch.request.mentions(variable);
        if let Some(parameter) = &self.parameter
            && !uses("cursor")
            && !uses("page")
        {
            fix += &format!(
                "\n{}",
                config_line(&format!("query.{parameter}"), "{{ cursor }}")
            );
            if source.fetch.request.method != Method::GET {
                fix += "  # a guess; the API may want it in the request's body";
            } else if !is_proved {
                fix += "  # a guess; see how the API's manual asks for the next page";
            }
        }
        fix
    }
}
