//! Joins sources to their readers: the sinks that they name, and the sources with `for_each`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::limits::MAX_CHAIN_DEPTH;
use super::refuse_cycle;
use super::sink::DEFAULT_SINK;
use crate::base::text::suggestion;
use crate::model::ids::ConsumerId;
use crate::model::sink::SinkSpec;
use crate::model::source::SourceSpec;

pub(super) fn link(sources: &mut [SourceSpec], sinks: &[SinkSpec]) -> Result<()> {
    let parents: HashMap<_, _> = sources
        .iter()
        .map(|source| {
            (
                source.name.as_str(),
                source.chain.as_ref().map(|chain| chain.parent.as_str()),
            )
        })
        .collect();
    let mut children = HashMap::<String, Vec<(ConsumerId, bool)>>::new();
    let mut descendants = HashMap::<String, Vec<String>>::new();
    for (source, chain) in sources
        .iter()
        .filter_map(|source| Some((source, source.chain.as_ref()?)))
    {
        if !parents.contains_key(chain.parent.as_str()) {
            return Err(chain.span.error(format!(
                "there is no [sources.{}]{}",
                chain.parent,
                suggestion(&chain.parent, parents.keys().copied())
            )));
        }
        let parent_of = |name: &&str| parents.get(name).copied().flatten();
        let ancestors = std::iter::successors(Some(chain.parent.as_str()), parent_of);
        let ancestors: HashSet<_> = ancestors.take(MAX_CHAIN_DEPTH + 1).collect();
        if ancestors.len() > MAX_CHAIN_DEPTH {
            return Err(chain
                .span
                .error(format!("a chain may be at most {MAX_CHAIN_DEPTH} deep")));
        }
        for ancestor in ancestors {
            descendants
                .entry(ancestor.into())
                .or_default()
                .push(source.name.clone());
        }
        refuse_cycle(&source.name, |name| {
            Vec::from_iter(parents.get(name).copied().flatten())
        })
        .map_err(|circle| {
            chain
                .span
                .error(format!("the chain goes in a circle: {circle}"))
        })?;
        let consumer = (
            ConsumerId::Chain(source.name.clone()),
            source.fetch.request.mentions("response_headers"),
        );
        children
            .entry(chain.parent.clone())
            .or_default()
            .push(consumer);
    }
    for source in sources {
        let children = children.remove(&source.name).unwrap_or_default();
        source.output.descendants = descendants.remove(&source.name).unwrap_or_default();
        source.output.is_in_chain = source.chain.is_some() || !children.is_empty();
        source.output.keeps_headers = children.iter().any(|(_, wants)| *wants)
            || source
                .output
                .consumers
                .iter()
                .any(|name| wants_headers(name, sinks));
        source
            .output
            .consumers
            .extend(children.into_iter().map(|(consumer, _)| consumer));
        if source.output.consumers.is_empty() {
            source
                .output
                .consumers
                .push(ConsumerId::Sink(DEFAULT_SINK.into()));
        }
    }
    Ok(())
}

/// Returns whether the sink, or one that gets its replies or dead letters, uses a response's headers.
fn wants_headers(sink: &ConsumerId, sinks: &[SinkSpec]) -> bool {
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
