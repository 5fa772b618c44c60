//! Checks that the sources have the keys which their children and their sinks need. That is known
//! only once the modules are loaded, since a module may have the `key` hook.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;
use crate::poll::PollRules;

/// Fails at the first source that lacks keys. `all_rules` has the rules of every source by its name.
pub fn check_keys(config: &Config, all_rules: &HashMap<&str, Arc<PollRules>>) -> Result<()> {
    let needy_sinks = config.sinks.iter().filter(|spec| spec.sink.needs_changes());
    let mirrors: HashSet<_> = needy_sinks.map(|spec| spec.id()).collect();
    for source in &config.sources {
        let rules = &all_rules[source.name.as_str()];
        let mut consumers = source.output.consumers.iter();
        if let Some(mirror) = consumers.find(|id| mirrors.contains(id))
            && !rules.keeps_keys()
        {
            let advice = rules.advice_for_keys();
            let message = format!("the sink `{mirror}` keeps one row for each key; {advice}");
            return Err(source.span.error(message));
        }
        let Some(chain) = &source.chain else {
            continue;
        };
        let name = &chain.parent;
        // `poller try` loads a child without its parent.
        let Some(parent) = all_rules.get(name.as_str()) else {
            continue;
        };
        let need = if chain.revisit.is_some() && !parent.keeps_keys() {
            "`revisit` runs for each key that the parent knows"
        } else if source.changes.deletes && !parent.has_keys {
            "`deletes` compares the runs for one key of the parent"
        } else {
            continue;
        };
        let advice = parent.advice_for_keys();
        return Err(chain
            .span
            .error(format!("{need}; in [sources.{name}], {advice}")));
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
