//! Finds a field that holds the time of an item's last change, and a parameter that filters by it.
//! Both go into the draft only if polls from several watermarks get exactly the items that they should.

use anyhow::Result;

use super::draft::{Draft, Watermark};
use super::{Explorer, MAX_PAGES, prepare};
use crate::base::json::Json;
use crate::base::paging_names::normalize_name;
use crate::cli::sampling::field::{Field, leaves};
use crate::cli::sampling::{Route, Sample, probes};

/// The name of a field for the time of the last change has one of these words. A time of creation is
/// of no use, since a poll from it would miss every edit.
const CHANGE_WORDS: [&str; 5] = ["update", "modif", "change", "edited", "mtime"];
const CHANGE_PARAMETERS: [&str; 7] = [
    "updated_since",
    "updated_after",
    "modified_since",
    "modified_after",
    "updatedSince",
    "updatedAfter",
    "changed_since",
];
/// This may as well filter by the time of creation.
const VAGUE_PARAMETER: &str = "since";
const MAX_FIELD_DEPTH: usize = 2;
/// The units of Unix times, by the number of digits that one of these years has.
const UNITS: [(usize, &str); 2] = [(10, "s"), (13, "ms")];

impl Explorer {
    /// Sets the draft's watermark, or notes that every poll reads the whole list.
    pub(super) async fn find_watermark(&mut self, sample: &Sample) -> Result<()> {
        let is_export = sample
            .last_response()
            .is_some_and(|response| response.file.is_some());
        let field = change_field(sample);
        if let Some(field) = &field
            && !is_export
        {
            self.draft.watermark = self.find_parameter(field, sample).await?;
        }
        if self.draft.watermark.is_none() {
            let lack = match field {
                Some(field) => format!("No parameter was proved to filter by `{field}`"),
                None => "No field looks like the time of the last change".into(),
            };
            self.draft.notes.push(format!(
                "{lack}, so there is no `watermark`, and every poll reads the whole list."
            ));
        }
        Ok(())
    }

    async fn find_parameter(
        &mut self,
        field: &Field,
        sample: &Sample,
    ) -> Result<Option<Watermark>> {
        let example = sample
            .items()
            .find_map(|item| field.get(&item.data))
            .unwrap_or(Json::of(&()));
        let digits = example
            .plain_text()
            .parse::<u64>()
            .map(|number| number.to_string().len());
        let unit = UNITS
            .iter()
            .find(|(length, _)| Ok(*length) == digits)
            .map(|(_, unit)| *unit);
        let given = self.draft.given_parameters();
        let mut candidates = candidates(field, unit);
        candidates.retain(|candidate| given.iter().all(|(name, _)| *name != candidate.parameter));
        let Some(any) = candidates.first() else {
            return Ok(None);
        };

        let draft = self.draft_with(any);
        let (source, _) = prepare(&draft, &self.variables).await?;
        let rules = &source.rules;
        let sample = self.sampler.sample(&source, Route::first(MAX_PAGES)).await;
        let items: Vec<_> = sample.items().cloned().collect();
        let is_time = |watermark: &Json| rules.read_watermark(watermark).time().is_some();
        if sample.error().is_some()
            || !items
                .iter()
                .all(|item| item.watermark.as_ref().is_some_and(is_time))
        {
            return Ok(None);
        }
        let Some(future) =
            probes::latest(&items, rules).and_then(|latest| probes::far_beyond(latest, rules))
        else {
            return Ok(None);
        };
        // A parameter that the API knows leaves no item from the future, and one request tries them all.
        let mut with_all = draft.clone();
        for other in &candidates[1..] {
            with_all.set(&other.parameter, other.template.clone());
        }
        if self.has_items_from(&with_all, &future).await? == Some(true) {
            return Ok(None);
        }
        for candidate in candidates {
            let draft = self.draft_with(&candidate);
            if self.has_items_from(&draft, &future).await? == Some(false)
                && self.is_proved(&draft, &sample).await?
            {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    fn draft_with(&self, watermark: &Watermark) -> Draft {
        Draft {
            watermark: Some(watermark.clone()),
            ..self.draft.clone()
        }
    }

    /// Returns whether a poll from this watermark gets any item, unless it fails.
    async fn has_items_from(&mut self, draft: &Draft, watermark: &Json) -> Result<Option<bool>> {
        let route = Route {
            watermark: Some(watermark.clone()),
            ..Route::first(1)
        };
        Ok(self
            .sample(draft, route)
            .await?
            .pages
            .first()
            .map(|page| page.rows > 0))
    }

    /// Returns whether each probe gets all items that are past its watermark, and no older ones.
    async fn is_proved(&mut self, draft: &Draft, first: &Sample) -> Result<bool> {
        let (source, _) = prepare(draft, &self.variables).await?;
        let rules = &source.rules;
        let items: Vec<_> = first.items().cloned().collect();
        let is_vague = draft
            .watermark
            .as_ref()
            .is_some_and(|watermark| watermark.parameter == VAGUE_PARAMETER);
        if is_vague
            && probes::time_fields(&items, rules).len() > 1
            && probes::latest_edit(&items, rules).is_none()
        {
            return Ok(false);
        }
        for watermark in probes::watermarks_to_probe(&items, rules) {
            let probe = self.sampler.probe(&source, &watermark).await;
            let is_exact = probe.missed(&items, rules).is_empty() && probe.older(rules).is_empty();
            if probe.sample.error().is_some() || probe.sample.rows() == 0 || !is_exact {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns the first item's outermost field that is named like the time of a change.
fn change_field(sample: &Sample) -> Option<Field> {
    let item = sample.items().next()?;
    let is_change = |field: &Field| {
        let name = normalize_name(field.name());
        // This tells `updated_at` from `updated_by`.
        let has_digits = field
            .get(&item.data)
            .is_some_and(|value| value.text().matches(char::is_numeric).count() >= 8);
        has_digits && CHANGE_WORDS.iter().any(|word| name.contains(word))
    };
    // A nested object is mostly another resource, with times of its own.
    let is_own = |field: &Field| {
        field.depth() == 1
            || (field.depth() == MAX_FIELD_DEPTH && field.to_string().starts_with(".attributes"))
    };
    leaves(&item.data)
        .into_keys()
        .filter(is_own)
        .find(is_change)
}

/// Returns the ways in which APIs take a lower bound for the `field`, from the likeliest on.
fn candidates(field: &Field, unit: Option<&'static str>) -> Vec<Watermark> {
    let name = field.name();
    let mut parameters = Vec::from(CHANGE_PARAMETERS.map(String::from));
    parameters.push(VAGUE_PARAMETER.into());
    let is_plain = name
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain {
        parameters.extend(
            ["__gte", "_gte", "_min", "[gte]", "_after"].map(|suffix| format!("{name}{suffix}")),
        );
    }
    let watermark = |parameter, template| Watermark {
        hook: field.to_string(),
        parameter,
        template,
        unit,
    };
    let mut found: Vec<_> = parameters
        .into_iter()
        .map(|parameter| watermark(parameter, "{{ watermark }}".into()))
        .collect();
    if is_plain {
        found.push(watermark(
            "$filter".into(),
            format!("{{{{ '{name} ge ' ~ watermark if watermark }}}}"),
        ));
    }
    found
}
