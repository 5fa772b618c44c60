//! Joins sources to their consumers: the sinks that they name, and the sources with `for_each`.
//!
//! [`link`] runs once all sources are read. It checks the chains, and completes each source's
//! [`OutputSpec`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::iter;
use std::sync::Arc;

use anyhow::Result;

use super::copies::Sources;
use super::cycle::find_cycle;
use super::limits::MAX_CHAIN_DEPTH;
use super::sink::DEFAULT_SINK;
use crate::base::text::suggestion;
use crate::model::ids::{ConsumerId, definition_of};
use crate::model::sink::SinkSpec;
use crate::model::source::{ChainSpec, OutputSpec, SourceSpec};

/// The name of every source, with the name of its parent if it has `for_each`.
type Parents<'a> = HashMap<&'a str, Option<&'a str>>;

/// The sources below one source in its chains.
#[derive(Default)]
struct Subtree {
    /// The sources whose `for_each` names this one.
    children: Vec<ConsumerId>,
    /// Whether a child's templates use `response_headers`.
    needs_headers: bool,
    /// The children, their children, and so on.
    descendants: Vec<String>,
    /// Those of the descendants that have `revisit`.
    revisitors: Vec<String>,
    has_skipping_descendant: bool,
}

/// Adds each source's children to its consumers. A source with no consumer gets the default sink.
/// A copy that has been linked in an earlier config stays shared with that, unless it changes.
pub fn link(sources: &mut Sources, sinks: &[SinkSpec]) -> Result<()> {
    let specs = &mut sources.specs;
    let ancestors = find_all_ancestors(specs)?;
    inherit_skip_existing(specs);
    let mut subtrees = find_subtrees(specs, ancestors);
    for (parent, child) in &sources.absent_children {
        let subtree = subtrees.entry(parent.clone()).or_default();
        subtree.children.push(ConsumerId::Chain(child.clone()));
        subtree.needs_headers = true;
    }
    let revisit_paths = find_revisit_paths(specs, &subtrees);
    let mut last_output = Arc::<OutputSpec>::default();
    for source in specs {
        let subtree = subtrees.remove(&source.name).unwrap_or_default();
        let mut consumers = source.output.consumers.clone();
        consumers.retain(|consumer| !consumer.is_chain());
        let leads_to_revisits = |child: &&ConsumerId| revisit_paths.contains(*child);
        let mut output = OutputSpec {
            descendants: subtree.descendants,
            revisitors: subtree.revisitors,
            has_skipping_descendant: subtree.has_skipping_descendant,
            revisit_paths: subtree
                .children
                .iter()
                .filter(leads_to_revisits)
                .cloned()
                .collect(),
            is_in_chain: source.chain.is_some() || !subtree.children.is_empty(),
            keeps_headers: subtree.needs_headers
                || consumers.iter().any(|sink| sink_needs_headers(sink, sinks)),
            consumers,
        };
        output.consumers.extend(subtree.children);
        if output.consumers.is_empty() {
            output.consumers = vec![ConsumerId::Sink(DEFAULT_SINK.into())];
        }
        if *source.output != output {
            // Copies tend to have the same output.
            if *last_output != output {
                last_output = output.into();
            }
            Arc::make_mut(source).output = last_output.clone();
        }
    }
    Ok(())
}

/// Tells each child whether its parent has `skip_existing`, by itself or from further up.
fn inherit_skip_existing(sources: &mut [Arc<SourceSpec>]) {
    loop {
        let skipping: HashSet<_> = sources
            .iter()
            .filter(|source| source.skips_existing())
            .map(|source| source.name.clone())
            .collect();
        let mut has_changed = false;
        for source in sources.iter_mut() {
            let chain = source.chain.as_ref();
            let parent_skips = chain.is_some_and(|chain| skipping.contains(&chain.parent));
            if source.changes.parent_skips_existing != parent_skips {
                Arc::make_mut(source).changes.parent_skips_existing = parent_skips;
                has_changed = true;
            }
        }
        if !has_changed {
            return;
        }
    }
}

/// Returns the chains that have `revisit`, or whose runs tell such a chain of its parent's keys. One
/// that submits something must not run only for that.
fn find_revisit_paths(
    sources: &[Arc<SourceSpec>],
    subtrees: &HashMap<String, Subtree>,
) -> HashSet<ConsumerId> {
    let leads_to_revisits = |source: &&Arc<SourceSpec>| {
        let subtree = subtrees.get(&source.name);
        let has_revisitors = subtree.is_some_and(|subtree| !subtree.revisitors.is_empty());
        source.revisit().is_some() || (has_revisitors && !source.fetch.request.is_submission())
    };
    sources
        .iter()
        .filter(leads_to_revisits)
        .map(|source| ConsumerId::Chain(source.name.clone()))
        .collect()
}

/// Checks every `for_each`, and returns the ancestors of each source that has one, in their order.
fn find_all_ancestors(sources: &[Arc<SourceSpec>]) -> Result<Vec<Vec<String>>> {
    if sources.iter().all(|source| source.chain.is_none()) {
        return Ok(Vec::new());
    }
    let mut parents = Parents::new();
    for source in sources {
        let parent = source.chain.as_ref().map(|chain| chain.parent.as_str());
        parents.insert(&source.name, parent);
    }
    let mut all_ancestors = Vec::new();
    for (source, chain) in children(sources) {
        let ancestors = find_ancestors(&source.name, chain, &parents)?;
        all_ancestors.push(ancestors.into_iter().map(String::from).collect());
    }
    Ok(all_ancestors)
}

fn children(sources: &[Arc<SourceSpec>]) -> impl Iterator<Item = (&SourceSpec, &ChainSpec)> {
    sources
        .iter()
        .filter_map(|source| Some((&**source, source.chain.as_deref()?)))
}

/// Returns the subtree of each source that has children.
fn find_subtrees(
    sources: &[Arc<SourceSpec>],
    all_ancestors: Vec<Vec<String>>,
) -> HashMap<String, Subtree> {
    let mut subtrees = HashMap::<String, Subtree>::new();
    for ((source, chain), ancestors) in children(sources).zip(all_ancestors) {
        for ancestor in ancestors {
            let subtree = subtrees.entry(ancestor).or_default();
            subtree.descendants.push(source.name.clone());
            subtree.has_skipping_descendant |= source.skips_existing();
            if chain.revisit.is_some() {
                subtree.revisitors.push(source.name.clone());
            }
        }
        let subtree = subtrees.entry(chain.parent.clone()).or_default();
        subtree
            .children
            .push(ConsumerId::Chain(source.name.clone()));
        subtree.needs_headers |= source.fetch.request.mentions("response_headers");
    }
    subtrees
}

/// Returns the sources above the source `name`. It fails if the parent does not exist, if the chain
/// is too deep, or if it leads back to the source.
fn find_ancestors<'a>(
    name: &'a str,
    chain: &'a ChainSpec,
    parents: &Parents<'a>,
) -> Result<HashSet<&'a str>> {
    let parent = chain.parent.as_str();
    if definition_of(parent) != parent && definition_of(name) == name {
        let message =
            "a chain follows all copies of its parent, so leave out the `@` and the entry";
        return Err(chain.span.error(message));
    }
    if !parents.contains_key(parent) {
        let known: BTreeSet<_> = parents.keys().copied().map(definition_of).collect();
        let hint = suggestion(parent, known);
        let message = format!("there is no [sources.{parent}]{hint}");
        return Err(chain.span.error(message));
    }

    let parent_of = |name: &str| parents.get(name).copied().flatten();
    let ancestors: HashSet<_> = iter::successors(Some(parent), |name| parent_of(name))
        .take(MAX_CHAIN_DEPTH + 1)
        .collect();
    if ancestors.len() > MAX_CHAIN_DEPTH {
        let message = format!("a chain may be at most {MAX_CHAIN_DEPTH} deep");
        return Err(chain.span.error(message));
    }
    if let Some(cycle) = find_cycle(name, |name| parent_of(name).into_iter().collect()) {
        let message = format!("the chain goes in a circle: {cycle}");
        return Err(chain.span.error(message));
    }
    Ok(ancestors)
}

/// Returns whether the sink, or one that gets its replies or dead letters, uses the headers of a
/// polled response.
fn sink_needs_headers(sink: &ConsumerId, sinks: &[SinkSpec]) -> bool {
    let mut unvisited = vec![sink.clone()];
    let mut visited = HashSet::new();
    while let Some(id) = unvisited.pop() {
        let Some(spec) = sinks.iter().find(|spec| id.sink() == Some(&spec.name)) else {
            continue;
        };
        if spec.sink.needs_response_headers() {
            return true;
        }
        for follower in spec.sink.followers() {
            if visited.insert(follower.clone()) {
                unvisited.push(follower);
            }
        }
    }
    false
}
