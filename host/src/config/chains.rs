//! Joins sources to their readers: the sinks that they name, and the sources with `for_each`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::limits::MAX_CHAIN_DEPTH;
use super::sink::{DEFAULT_SINK, Sink};
use super::source::Source;
use crate::poll::chain_reader;
use crate::wording::suggestion;

pub(super) fn link(sources: &mut [Source], sinks: &[Sink]) -> Result<()> {
    let parents: HashMap<_, _> = sources
        .iter()
        .map(|source| {
            (source.name.as_str(), source.chain.as_ref().map(|chain| chain.parent.as_str()))
        })
        .collect();
    let mut children = HashMap::<String, Vec<(String, bool)>>::new();
    let mut descendants = HashMap::<String, Vec<String>>::new();
    for (source, chain) in
        sources.iter().filter_map(|source| Some((source, source.chain.as_ref()?)))
    {
        if !parents.contains_key(chain.parent.as_str()) {
            return Err(chain.place.error(format!(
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
                .place
                .error(format!("a chain may be at most {MAX_CHAIN_DEPTH} deep")));
        }
        for ancestor in ancestors {
            descendants.entry(ancestor.into()).or_default().push(source.name.clone());
        }
        super::refuse_cycle(&source.name, |name| {
            Vec::from_iter(parents.get(name).copied().flatten())
        })
        .map_err(|circle| chain.place.error(format!("the chain goes in a circle: {circle}")))?;
        let reader = (chain_reader(&source.name), source.request.mentions("response_headers"));
        children.entry(chain.parent.clone()).or_default().push(reader);
    }
    for source in sources {
        let children = children.remove(&source.name).unwrap_or_default();
        source.descendants = descendants.remove(&source.name).unwrap_or_default();
        source.is_in_chain = source.chain.is_some() || !children.is_empty();
        source.keeps_headers = children.iter().any(|(_, wants)| *wants)
            || source.readers.iter().any(|name| wants_headers(name, sinks));
        source.readers.extend(children.into_iter().map(|(reader, _)| reader));
        if source.readers.is_empty() {
            source.readers.push(DEFAULT_SINK.into());
        }
    }
    Ok(())
}

/// Whether the sink, or one that gets its replies or dead letters, uses a response's headers.
fn wants_headers(name: &str, sinks: &[Sink]) -> bool {
    let (mut unvisited, mut visited) = (vec![name], HashSet::new());
    while let Some(name) = unvisited.pop() {
        let Some(sink) = sinks.iter().find(|sink| sink.name == name) else { continue };
        let wants = sink.endpoint().is_some_and(|endpoint| {
            !endpoint.forward_headers.is_empty() || endpoint.request.mentions("response_headers")
        });
        if wants {
            return true;
        }
        unvisited.extend(sink.followers().filter(|follower| visited.insert(*follower)));
    }
    false
}
