//! Runs the hooks that take items, and makes an [`Item`] of each value and its [`Labels`].

use std::sync::OnceLock;

use super::answers;
use super::read::PageReader;
use super::sandbox::Instance;
use crate::base::json::{Fingerprint, Json};
use crate::model::hook::Hook;
use crate::model::page::{Item, Labels};

/// One hook's answer for one item, if it has one. An error makes the item a dead letter.
type Answer<T> = Result<Option<T>, String>;

impl PageReader<'_> {
    /// Makes an item of each JSON value. If `content` is given, it replaces the fingerprint of the
    /// item's data.
    pub async fn label_items(
        &mut self,
        values: Vec<Json>,
        content: Option<Fingerprint>,
    ) -> Result<Vec<Item>, String> {
        let mut keys = self
            .call_on_items(Hook::Key, &values, answers::parse_key)
            .await?;
        let mut watermarks = self
            .call_on_items(Hook::Watermark, &values, answers::parse_watermark)
            .await?;
        let mut compared = self
            .call_on_items(Hook::Compare, &values, |part| Ok(Some(part.fingerprint())))
            .await?;
        let mut deletions = self
            .call_on_items(Hook::DeletedWhen, &values, answers::parse_deletion)
            .await?;

        let to_item = |data| {
            let mut item = Item {
                content: content.map(OnceLock::from).unwrap_or_default(),
                ..Item::new(data, Labels::default())
            };
            let labels = other_labels(watermarks(), compared(), deletions());
            match (keys(), labels) {
                (Ok(key), Ok(labels)) => item.labels = Ok(Labels { key, ..labels }),
                (Ok(key), Err(reason)) => {
                    item.labels = Err(reason);
                    item.key_despite_error = key.map(String::into_boxed_str);
                }
                (Err(reason), _) => item.labels = Err(reason),
            }
            item
        };
        Ok(values.into_iter().map(to_item).collect())
    }

    /// Calls a hook once for all `items`. Returns a function that gives its answer for each in
    /// turn, which is `None` if the source lacks the hook.
    async fn call_on_items<T>(
        &mut self,
        hook: Hook,
        items: &[Json],
        parse: fn(Json) -> anyhow::Result<Option<T>>,
    ) -> Result<impl FnMut() -> Answer<T> + use<T>, String> {
        let mut parsed = Vec::new();
        if let Some(binding) = self.hooks.binding(hook)
            && !items.is_empty()
        {
            let function = async |instance: &mut Instance| match hook {
                Hook::Key => instance.keys(items).await,
                Hook::Watermark => instance.watermarks(items).await,
                Hook::Compare => instance.compared_parts(items).await,
                _ => instance.deletions(items).await,
            };
            let labeling = self.call(binding, function).await?;
            let explain = |error| self.format_bad_answer(binding, &error);
            let answers = answers::parse_labeling(labeling, items.len()).map_err(explain)?;
            let parse_answer = |answer: anyhow::Result<_>| answer.and_then(parse).map_err(explain);
            parsed.extend(answers.into_iter().map(parse_answer));
        }
        let mut answers = parsed.into_iter();
        Ok(move || answers.next().unwrap_or(Ok(None)))
    }
}

/// Returns an item's labels apart from its key, or the first error among them.
fn other_labels(
    watermark: Answer<Json>,
    compared: Answer<Fingerprint>,
    deletion: Answer<()>,
) -> Result<Labels, String> {
    if deletion?.is_some() {
        // A tombstone often has nothing but its key, so the other hooks may fail on it.
        return Ok(Labels {
            watermark: watermark.unwrap_or_default(),
            is_deleted: true,
            ..Labels::default()
        });
    }
    Ok(Labels {
        watermark: watermark?,
        compared: compared?,
        ..Labels::default()
    })
}
