//! Checks that the sources have the keys which their children and their sinks need. That is known
//! only once the modules are loaded, since a module may have the `key` hook.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use anyhow::Result;

use crate::config::Config;
use crate::poll::PollRules;

/// Fails at the first source that lacks keys.
pub fn check_keys<'a>(
    config: &Config,
    all_rules: impl Iterator<Item = &'a PollRules> + Clone,
) -> Result<()> {
    let in_chains = all_rules
        .clone()
        .filter(|rules| rules.source.output.is_in_chain);
    let in_chains = in_chains
        .map(|rules| (rules.source.name.as_str(), rules))
        .collect();
    let needy_sinks = config.sinks.iter().filter(|spec| spec.sink.needs_changes());
    let mirrors: HashSet<_> = needy_sinks.map(|spec| spec.id()).collect();
    for rules in all_rules {
        let source = &rules.source;
        let mut consumers = source.output.consumers.iter();
        if let Some(mirror) = consumers.find(|id| mirrors.contains(id))
            && !rules.keeps_keys()
        {
            let advice = rules.advice_for_keys();
            let message = format!("the sink `{mirror}` keeps one row for each key; {advice}");
            return Err(source.span.error(message));
        }
        check_ancestors(rules, &in_chains)?;
    }
    for spec in &config.sinks {
        let followers = spec.sink.followers();
        if let Some(mirror) = followers.iter().find(|id| mirrors.contains(id))
            && let Some(endpoint) = spec.sink.endpoint()
        {
            let message =
                format!("the sink `{mirror}` is a mirror, and takes no replies or errors");
            return Err(endpoint.span.error(message));
        }
    }
    Ok(())
}

/// Fails if a source needs the keys of one of its ancestors, which has none.
fn check_ancestors(rules: &PollRules, all_rules: &HashMap<&str, &PollRules>) -> Result<()> {
    let source = &rules.source;
    let Some(chain) = &source.chain else {
        return Ok(());
    };
    // `poller try` loads a child without its parent.
    let parent_of = |child: &PollRules| {
        let parent = all_rules.get(child.source.chain.as_ref()?.parent.as_str())?;
        Some(&**parent)
    };
    let ancestors: Vec<_> = successors(parent_of(rules), |child| parent_of(child)).collect();
    for (level, ancestor) in ancestors.iter().enumerate() {
        let gets_deletions = ancestors[level + 1..]
            .iter()
            .any(|above| above.can_delete());
        let need = if chain.revisit.is_some() && level == 0 && !ancestor.keeps_keys() {
            "`revisit` runs for each key that the parent knows"
        } else if chain.revisit.is_some() && !ancestor.has_keys {
            "`revisit` ends for a key when a source above no longer has it"
        } else if source.changes.deletes && level == 0 && !ancestor.has_keys {
            "`deletes` compares the runs for one key of the parent"
        } else if source.changes.deletes && gets_deletions && !ancestor.keeps_keys() {
            "`deletes` needs each source above to pass a deletion on"
        } else {
            continue;
        };
        let (name, advice) = (&ancestor.source.name, ancestor.advice_for_keys());
        let message = format!("{need}; in [sources.{name}], {advice}");
        return Err(chain.span.error(message));
    }
    Ok(())
}
