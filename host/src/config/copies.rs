//! Reads all sources, with a copy for each entry of `each`.
//!
//! A [`Family`] is one `each` with the sources that it applies to: its own, or those of its
//! connection, and all that are below them in a chain. An entry that is wrong becomes a
//! [`BrokenEntry`], and holds up no other. A reload takes over the copies whose entry and definitions
//! have not changed, so one more entry among many costs little.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Error, Result};
use indexmap::IndexMap;

use super::entries::{self, EACH, Entry, EntryOrigin, Fields};
use super::limits::MAX_CHAIN_DEPTH;
use super::source::{self, Definitions};
use super::table::{ConfigTable, NamedTables};
use super::value::ConfigValue;
use super::{BrokenEntry, Reading, digest};
use crate::model::ids::copy_name;
use crate::model::source::{CopyInputs, SourceSpec};

/// The sources of a config, which are not yet linked to those that run for their events.
#[derive(Default)]
pub struct Sources {
    /// They are in the order of their definitions, and the copies of each in that of their entries.
    pub specs: Vec<Arc<SourceSpec>>,
    pub broken_entries: Vec<BrokenEntry>,
    /// The name of each copy of a broken entry whose parent is no copy, after that of the parent. Its
    /// events have to wait for it.
    pub absent_children: Vec<(String, String)>,
}

/// One `each`, and the definitions that it makes copies of.
struct Family<'a, 't> {
    each: ConfigValue<'a>,
    is_of_connection: bool,
    members: Vec<Member<'a, 't>>,
}

/// A definition in a [`Family`].
struct Member<'a, 't> {
    /// Its place among all definitions.
    position: usize,
    name: &'a str,
    table: &'t ConfigTable<'a>,
    /// Whether its parent is in the family too, so that each copy runs for that one's copy.
    follows_parent: bool,
}

/// Reads the `tables` of all sources. `context` is a hash of all else that a copy depends on.
pub fn read_all<'a>(
    tables: &NamedTables<'a>,
    definitions: &Definitions<'a>,
    context: u64,
) -> Result<Sources> {
    let by_name: HashMap<_, _> = tables.iter().map(|(name, table)| (*name, table)).collect();
    let mut specs = vec![Vec::new(); tables.len()];
    let mut families = IndexMap::new();
    for (position, (name, table)) in tables.iter().enumerate() {
        let parent = parent_of(table, &by_name);
        let inherited = find_each_above(parent, &by_name, definitions)?;
        let follows_parent = inherited.is_some();
        let Some(each) = combine(own_each(table, definitions)?, inherited)? else {
            specs[position].push(Arc::new(source::read(
                name.to_string(),
                table.clone(),
                definitions,
            )?));
            continue;
        };
        let family = families.entry(each.span.key.clone()).or_insert(Family {
            is_of_connection: each.span.key.starts_with("connections."),
            each,
            members: Vec::new(),
        });
        family.members.push(Member {
            position,
            name,
            table,
            follows_parent,
        });
    }

    let mut sources = Sources::default();
    for family in families.values() {
        family.read(definitions, context, &mut specs, &mut sources)?;
    }
    sources.specs = specs.concat();
    Ok(sources)
}

type TablesByName<'a, 't> = HashMap<&'a str, &'t ConfigTable<'a>>;

/// Returns the table that `for_each` names. What is wrong with that key is reported later.
fn parent_of<'a, 't>(
    table: &ConfigTable<'a>,
    tables: &TablesByName<'a, 't>,
) -> Option<&'t ConfigTable<'a>> {
    let name = table.peek("for_each")?.text().ok()?;
    tables.get(name.as_str()).copied()
}

/// Returns the `each` of a source or of its connection.
fn own_each<'a>(
    table: &ConfigTable<'a>,
    definitions: &Definitions<'a>,
) -> Result<Option<ConfigValue<'a>>> {
    let connection = table.peek("connection").and_then(|name| name.text().ok());
    let of_connection = connection.and_then(|name| definitions.connections.each_of(&name));
    combine(table.peek(EACH), of_connection)
}

/// Returns the `each` that applies to a source's `parent`, or to a source above that.
fn find_each_above<'a, 't>(
    mut parent: Option<&'t ConfigTable<'a>>,
    tables: &TablesByName<'a, 't>,
    definitions: &Definitions<'a>,
) -> Result<Option<ConfigValue<'a>>> {
    for _ in 0..MAX_CHAIN_DEPTH {
        let Some(table) = parent else { break };
        if let Some(each) = own_each(table, definitions)? {
            return Ok(Some(each));
        }
        parent = parent_of(table, tables);
    }
    Ok(None)
}

/// Returns the one `each` that applies to a source. It fails if there are two.
fn combine<'a>(
    own: Option<ConfigValue<'a>>,
    other: Option<ConfigValue<'a>>,
) -> Result<Option<ConfigValue<'a>>> {
    match (own, other) {
        (Some(own), Some(other)) if own.span.key != other.span.key => Err(own.span.error(format!(
            "`{}` already makes copies of a source that this applies to; remove one of the two",
            other.span.key
        ))),
        (own, other) => Ok(own.or(other)),
    }
}

impl<'a> Family<'a, '_> {
    /// Adds the copies of each member to its place in `specs`, and the broken entries to `sources`.
    fn read(
        &self,
        definitions: &Definitions<'a>,
        context: u64,
        specs: &mut [Vec<Arc<SourceSpec>>],
        sources: &mut Sources,
    ) -> Result<()> {
        let origins = entries::list(&self.each)?;
        let mut errors = Vec::new();
        for origin in &origins {
            let digest = digest((context, origin.digest(self.each.document)));
            let copies = match self.unchanged_copies(origin, digest) {
                Some(copies) => Ok(copies),
                None => self.read_entry(origin, digest, definitions),
            };
            match copies {
                Ok(copies) => {
                    for (member, copy) in self.members.iter().zip(copies) {
                        specs[member.position].push(copy);
                    }
                }
                Err(error) => errors.push((origin, error)),
            }
        }
        if errors.len() == origins.len() {
            self.blame_definition(&errors, definitions)?;
        }
        for (origin, error) in errors {
            self.add_broken_entry(origin, &error, sources);
        }
        Ok(())
    }

    /// Returns the entry's copies from the config that is being replaced, if they would be the same.
    fn unchanged_copies(&self, origin: &EntryOrigin, digest: u64) -> Option<Vec<Arc<SourceSpec>>> {
        let Reading { files, earlier, .. } = self.each.document.reading;
        let unchanged_copy = |member: &Member| {
            let copy = earlier(&copy_name(member.name, &origin.name))?;
            let inputs = copy.copy_inputs.as_ref()?;
            let is_same =
                inputs.digest == digest && inputs.files.iter().all(|file| files.is_unchanged(file));
            is_same.then_some(copy)
        };
        self.members.iter().map(unchanged_copy).collect()
    }

    fn read_entry(
        &self,
        origin: &EntryOrigin,
        digest: u64,
        definitions: &Definitions<'a>,
    ) -> Result<Vec<Arc<SourceSpec>>> {
        let document = self.each.document;
        document.reading.files.take_recent();
        let read = |entry: Entry| self.read_copies(entry, definitions);
        let copies = origin.with_entry(document, self.is_of_connection, read)?;
        let inputs = CopyInputs {
            digest,
            files: document.reading.files.take_recent().into(),
        };
        let finish = |mut copy: SourceSpec| {
            copy.copy_inputs = Some(inputs.clone());
            Arc::new(copy)
        };
        Ok(copies.into_iter().map(finish).collect())
    }

    fn read_copies(&self, entry: Entry, definitions: &Definitions) -> Result<Vec<SourceSpec>> {
        let read_copy = |member: &Member| {
            let table = member.table.for_entry(entry);
            let mut copy = source::read(entry.copy_of(member.name), table, definitions)?;
            if member.follows_parent
                && let Some(chain) = &mut copy.chain
            {
                chain.parent = entry.copy_of(&chain.parent);
            }
            Ok(copy)
        };
        self.members.iter().map(read_copy).collect()
    }

    /// Fails if the `errors` of all entries show a mistake in the config itself.
    fn blame_definition(
        &self,
        errors: &[(&EntryOrigin, Error)],
        definitions: &Definitions,
    ) -> Result<()> {
        let (origin, error) = &errors[0];
        let made_up = Entry {
            name: "example",
            fields: Fields::Placeholders,
            is_of_connection: self.is_of_connection,
        };
        if let Err(common) = self.read_copies(made_up, definitions)
            && errors
                .iter()
                .any(|(_, error)| error.to_string() == common.to_string())
        {
            return Err(common);
        }
        if origin.is_file() {
            return Ok(());
        }
        Err(Error::msg(describe(origin, error)))
    }

    fn add_broken_entry(&self, origin: &EntryOrigin, error: &Error, sources: &mut Sources) {
        let name_of = |member: &Member| copy_name(member.name, &origin.name);
        for member in self.members.iter().filter(|member| !member.follows_parent) {
            if let Some(Ok(parent)) = member.table.peek("for_each").map(|parent| parent.text()) {
                sources.absent_children.push((parent, name_of(member)));
            }
        }
        sources.broken_entries.push(BrokenEntry {
            sources: self.members.iter().map(name_of).collect(),
            error: describe(origin, error),
        });
    }
}

fn describe(origin: &EntryOrigin, error: &Error) -> String {
    format!(
        "entry `{}` ({}): {error:#}",
        origin.name,
        origin.describe_place()
    )
}
