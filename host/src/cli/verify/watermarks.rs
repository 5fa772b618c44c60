//! Finds a watermark that makes the API leave out items, or that the API takes no notice of.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::Verifier;
use super::report::{Kind, config_line, evidence, name_item};
use crate::base::json::Json;
use crate::base::text::count;
use crate::cli::sampling::field::{Field, leaves};
use crate::cli::sampling::probes::{self, Probe, version};
use crate::cli::sampling::{End, Route, Sample, SampledItem, SampledPage};

/// A `lookback` of this many seconds makes up for any zone, and for a filter that goes by whole days.
const DAY: i64 = 86_400;
/// At most this many other fields are tested as the one that the API filters by.
const MAX_OTHER_FIELDS: usize = 2;
/// A sound API may send an item or two again after an opaque token.
const MIN_REPEATED_ITEMS: usize = 3;

impl Verifier {
    /// Polls from watermarks among those of the `first` reading. It fails if a second poll would.
    pub(super) async fn probe_watermark(&mut self, first: &Sample) -> Result<Vec<Probe>> {
        let rules = self.source.rules.clone();
        let items: Vec<_> = first.items().cloned().collect();
        if rules.has_item_watermarks
            && !items.is_empty()
            && probes::latest(&items, &rules).is_none()
        {
            self.report
                .note("`watermark` is null for every item, so every poll reads the whole list.");
        }
        let without = items.iter().filter(|item| item.watermark.is_none()).count();
        if rules.has_item_watermarks && rules.is_incremental && (1..items.len()).contains(&without)
        {
            self.report.note(format!(
                "`watermark` is null for {}. If the API leaves such items out when it filters, only `resync` finds new ones.",
                count(without, "item")
            ));
        }
        if !rules.is_incremental || rules.source.has_windows() {
            return Ok(Vec::new());
        }
        let mut watermarks = probes::watermarks_to_probe(&items, &rules);
        if first.end == End::Complete {
            watermarks.extend(
                first
                    .pages
                    .iter()
                    .rev()
                    .find_map(|page| page.response_watermark.clone()),
            );
        }
        if watermarks.is_empty() {
            watermarks.extend(probes::latest(&items, &rules).cloned());
        }
        let mut found = Vec::new();
        for watermark in &watermarks {
            let probe = self.sampler.probe(&self.source, watermark).await;
            match probe.sample.error() {
                Some(error) if found.is_empty() => {
                    bail!("a poll from the watermark {watermark} fails: {error}")
                }
                // Some APIs keep only the recent past.
                Some(error) => self.report.note(format!(
                    "A poll from the older watermark {watermark} fails: {error}"
                )),
                None => found.push(probe),
            }
        }
        Ok(found)
    }

    /// Judges the `probes` by the items that both readings have, and so have not changed meanwhile.
    pub(super) async fn check_watermark(
        &mut self,
        first: &Sample,
        second: &Sample,
        probes: Vec<Probe>,
    ) {
        if self.source.rules.source.has_windows() {
            return self.check_windows(first);
        }
        let still_there: HashSet<_> = second.items().map(version).collect();
        let items: Vec<_> = first
            .items()
            .filter(|item| still_there.contains(&version(item)))
            .cloned()
            .collect();
        for probe in &probes {
            if self.check_for_missed_items(&items, probe, &probes).await {
                return;
            }
        }
        if let Some(probe) = probes.first() {
            self.check_for_ignored_watermark(first, &items, probe).await;
        }
    }

    /// Reports the `items` that the probe lacks, and that a repetition of it lacks too. Returns whether
    /// there are any.
    async fn check_for_missed_items(
        &mut self,
        items: &[SampledItem],
        probe: &Probe,
        all: &[Probe],
    ) -> bool {
        let rules = self.source.rules.clone();
        let mut missed = probe.missed(items, &rules);
        if missed.is_empty() {
            return false;
        }
        let repetition = self.sampler.probe(&self.source, &probe.watermark).await;
        let missed_again: HashSet<_> = repetition
            .missed(items, &rules)
            .into_iter()
            .map(version)
            .collect();
        // The item may have been edited or deleted since the second reading.
        let last = self
            .sampler
            .sample(&self.source, Route::first(super::MAX_PAGES))
            .await;
        let still_there: HashSet<_> = last.items().map(version).collect();
        missed.retain(|item| {
            missed_again.contains(&version(item))
                && (last.error().is_some() || still_there.contains(&version(item)))
        });
        let Some(example) = missed.first() else {
            return false;
        };
        let secrets = rules.source.secrets();
        let own_watermark = example
            .watermark
            .as_ref()
            .map(Json::text)
            .unwrap_or_default();
        let (cause, fix) = self.find_cause(items, all).await;
        let message = format!(
            "A poll from the watermark {} leaves out {} past it, such as {} at {}. {cause}",
            evidence(probe.watermark.text(), secrets),
            count(missed.len(), "item"),
            name_item(example, secrets),
            evidence(own_watermark, secrets),
        );
        self.report.add(Kind::MissedItems, message, fix);
        true
    }

    /// Returns why the API leaves items out, and the lines that mend it.
    async fn find_cause(&mut self, items: &[SampledItem], all: &[Probe]) -> (String, String) {
        let resync = config_line("resync", "1h");
        if let Some(field) = self.find_filtered_field(items, all).await {
            let cause = format!(
                "The API filters by `{field}`. If it has no parameter for the time of a change, only \
                 a resync finds the edits of older items."
            );
            return (
                cause,
                format!("{}\n{resync}", config_line("watermark", &field.to_string())),
            );
        }
        if self.is_mended_by_lookback(items, all).await {
            let cause = "The API reads the time as a later one, perhaps in another zone.";
            return (cause.into(), config_line("lookback", "1d"));
        }
        let cause = "Does the API want another format or unit? Until that is right, only a resync \
                     finds such items.";
        (cause.into(), resync)
    }

    /// Returns a field that explains which items each probe has got, and that passes a probe of its own.
    async fn find_filtered_field(&mut self, items: &[SampledItem], all: &[Probe]) -> Option<Field> {
        let rules = self.source.rules.clone();
        let mut candidates = probes::time_fields(items, &rules);
        if candidates.is_empty() {
            let is_number = |values: &[Json]| values[0].text().parse::<f64>().is_ok();
            candidates.extend(
                leaves(&items.first()?.data)
                    .into_iter()
                    .filter(|(_, values)| is_number(values))
                    .map(|(field, _)| field),
            );
        }
        let relabel = |field: &Field, items: &mut Vec<SampledItem>| {
            for item in items {
                item.watermark = field.get(&item.data);
            }
        };
        let is_explained = |field: &Field, probe: &Probe, items: &[SampledItem]| {
            let mut probe = probe.clone();
            probe
                .sample
                .pages
                .iter_mut()
                .for_each(|page| relabel(field, &mut page.items));
            probe.missed(items, &rules).is_empty() && probe.older(&rules).is_empty()
        };
        let mut tested = 0;
        for field in candidates {
            let mut items = items.to_vec();
            relabel(&field, &mut items);
            if tested == MAX_OTHER_FIELDS
                || !all.iter().all(|probe| is_explained(&field, probe, &items))
            {
                continue;
            }
            tested += 1;
            let Some(watermark) = probes::watermarks_to_probe(&items, &rules)
                .into_iter()
                .next()
            else {
                continue;
            };
            let probe = self.sampler.probe(&self.source, &watermark).await;
            if probe.sample.items().next().is_some() && is_explained(&field, &probe, &items) {
                return Some(field);
            }
        }
        None
    }

    /// Returns whether each probe that has missed items gets them if it starts a day earlier.
    async fn is_mended_by_lookback(&mut self, items: &[SampledItem], all: &[Probe]) -> bool {
        let rules = self.source.rules.clone();
        for probe in all
            .iter()
            .filter(|probe| !probe.missed(items, &rules).is_empty())
        {
            let Some(earlier) = rules.read_watermark(&probe.watermark).set_back(DAY) else {
                return false;
            };
            let sample = self.sampler.probe(&self.source, &earlier).await.sample;
            let set_back = Probe {
                watermark: probe.watermark.clone(),
                sample,
            };
            if set_back.sample.error().is_some() || !set_back.missed(items, &rules).is_empty() {
                return false;
            }
        }
        true
    }

    /// Reports a first page that comes again both for a recent watermark and for one in the far future.
    async fn check_for_ignored_watermark(
        &mut self,
        first: &Sample,
        items: &[SampledItem],
        recent: &Probe,
    ) {
        let rules = self.source.rules.clone();
        let known: HashSet<_> = items.iter().map(version).collect();
        let repeated = |probe: &Probe| {
            probe.sample.pages.first().map_or(0, |page| {
                page.items
                    .iter()
                    .filter(|item| known.contains(&version(item)))
                    .count()
            })
        };
        let page_size = first.pages.first().map_or(0, |page| page.items.len());
        if !rules.uses_watermark || repeated(recent) * 2 <= page_size {
            return;
        }
        let (watermark, repeated) = match probes::far_beyond(&recent.watermark, &rules) {
            Some(future) => {
                let route = Route {
                    watermark: Some(future.clone()),
                    ..Route::first(1)
                };
                let probe = Probe {
                    watermark: future,
                    sample: self.sampler.sample(&self.source, route).await,
                };
                let count = repeated(&probe);
                // An API may pass over an id that it does not know.
                if count * 2 <= page_size || recent.has_dropped_older(first, &rules) {
                    return;
                }
                (probe.watermark, count)
            }
            None if repeated(recent) >= MIN_REPEATED_ITEMS
                && !recent.has_dropped_older(first, &rules)
                && (!rules.has_item_watermarks || !recent.older(&rules).is_empty()) =>
            {
                (recent.watermark.clone(), repeated(recent))
            }
            None => return,
        };
        let message = format!(
            "The API takes no notice of the watermark, so every poll reads the whole list. Asked \
             from {}, it sent {} from before that. Is the parameter's name right, and its format?",
            evidence(watermark.text(), rules.source.secrets()),
            count(repeated, "item")
        );
        self.report.add(
            Kind::WatermarkIgnored,
            message,
            parameter_fix("{{ watermark }}"),
        );
    }

    /// Reports windows whose items all come again for a window that does not even touch them.
    fn check_windows(&mut self, first: &Sample) {
        self.report.note("Items have no watermark in a source with `window`, so missed items were not looked for.");
        let mut first_pages: Vec<_> = first
            .pages
            .iter()
            .filter(|page| page.input.position.page == 1)
            .collect();
        first_pages.retain(|page| !page.items.is_empty());
        let [one, _, other, ..] = first_pages[..] else {
            return self
                .report
                .note("Too few windows had items to test their parameters.");
        };
        let is_repeated = |pages: &[&SampledPage]| {
            let [earlier, later] = [pages[0], pages[2]]
                .map(|page| HashSet::<_>::from_iter(page.items.iter().map(|item| item.content)));
            earlier.intersection(&later).count() * 2 > earlier.len().min(later.len())
        };
        if !first_pages.windows(3).all(is_repeated) {
            return;
        }
        let [one, other] = [one, other].map(|page| {
            page.input
                .position
                .window
                .as_ref()
                .expect("the source has windows")
        });
        let message = format!(
            "The API takes no notice of the window, or of one of its ends. It sent the same items for {one} and for {other}."
        );
        self.report.add(
            Kind::WatermarkIgnored,
            message,
            parameter_fix("{{ window.start }}"),
        );
    }
}

fn parameter_fix(template: &str) -> String {
    format!(
        "{}  # with the name from the API's manual",
        config_line("query.NAME", template)
    )
}
