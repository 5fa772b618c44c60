//! Reads all sources, with a copy for each entry of `each`.
//!
//! A [`Family`] is one `each` with the sources that it applies to: its own, or those of its
//! connection, and all that are below them in a chain. An entry that is wrong becomes a
//! [`BrokenEntry`], and holds up no other. A reload takes over the copies whose entry and definitions
//! have not changed, so one more entry among many costs little.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Error, Result, bail};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::entries::{self, EACH, Entry, EntryOrigin};
use super::files::FilesOfEntry;
use super::limits::MAX_CHAIN_DEPTH;
use super::sharing::share_parts;
use super::source::{self, Definitions};
use super::table::{ConfigTable, NamedTables};
use super::value::ConfigValue;
use super::{BrokenEntry, Reading, digest};
use crate::model::copy_inputs::CopyInputs;
use crate::model::ids::copy_name;
use crate::model::source::SourceSpec;

/// Fewer entries than this are not worth another thread.
const MIN_ENTRIES_PER_THREAD: usize = 500;
/// The results of this many entries are held at a time.
const MAX_ENTRIES_AT_ONCE: usize = 10_000;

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

/// Reads the `tables` of all sources. `context` is a hash of what they can refer to.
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
                None,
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
    let is_unused = |each: &ConfigValue| !families.contains_key(&each.span.key);
    definitions.connections.check_copied(is_unused)?;
    sources.specs = specs.into_iter().reduce(append).unwrap_or_default();
    Ok(sources)
}

fn append<T>(mut first: Vec<T>, mut second: Vec<T>) -> Vec<T> {
    first.append(&mut second);
    first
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
        let written = self
            .members
            .iter()
            .map(|member| member.table.written_digest());
        let context = digest((context, written.collect::<Vec<_>>()));
        let mut errors = Vec::new();
        let copies_of = |siblings: &mut Vec<_>, origin: &EntryOrigin| {
            let digest = digest((context, origin.digest(self.each.document)));
            let copies = match self.unchanged_copies(origin, digest) {
                Some(copies) => copies,
                None => self.read_entry(origin, digest, definitions, siblings)?,
            };
            siblings.clone_from(&copies);
            Ok(copies)
        };
        let results = origins.chunks(MAX_ENTRIES_AT_ONCE).flat_map(|chunk| {
            let entries = chunk.par_iter().with_min_len(MIN_ENTRIES_PER_THREAD);
            entries
                .map_init(Vec::new, copies_of)
                .collect::<Vec<Result<_>>>()
        });
        for (origin, copies) in origins.iter().zip(results) {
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
            let inputs = copy.copy_inputs.get()?;
            let is_same =
                inputs.digest == digest && inputs.files.iter().all(|file| files.is_unchanged(file));
            is_same.then_some(copy)
        };
        self.members.iter().map(unchanged_copy).collect()
    }

    /// Reads the copies of one entry. `siblings` are those of another, if there is one yet.
    fn read_entry(
        &self,
        origin: &EntryOrigin,
        digest: u64,
        definitions: &Definitions<'a>,
        siblings: &[Arc<SourceSpec>],
    ) -> Result<Vec<Arc<SourceSpec>>> {
        let files = FilesOfEntry::default();
        let read = |entry: Entry| self.read_copies(entry, definitions, siblings);
        let copies = origin.with_entry(self.each.document, self.is_of_connection, &files, read)?;
        let inputs = CopyInputs {
            digest,
            files: files.into_stamps().into(),
        };
        for copy in &copies {
            copy.copy_inputs.set(Some(inputs.clone()));
        }
        Ok(copies)
    }

    fn read_copies(
        &self,
        entry: Entry,
        definitions: &Definitions,
        siblings: &[Arc<SourceSpec>],
    ) -> Result<Vec<Arc<SourceSpec>>> {
        let mut copies = Vec::with_capacity(self.members.len());
        for (index, member) in self.members.iter().enumerate() {
            let sibling = siblings.get(index).map(Arc::as_ref);
            let table = member.table.for_entry(entry);
            let mut copy = source::read(entry.copy_of(member.name), table, definitions, sibling)?;
            if member.follows_parent
                && let Some(chain) = &mut copy.chain
            {
                chain.parent = entry.copy_of(&chain.parent);
            }
            if let Some(sibling) = sibling {
                share_parts(&mut copy, sibling);
            }
            copies.push(Arc::new(copy));
        }
        Ok(copies)
    }

    /// Fails if the `errors` of all entries show a mistake in the config itself.
    fn blame_definition(
        &self,
        errors: &[(&EntryOrigin, Error)],
        definitions: &Definitions,
    ) -> Result<()> {
        let (origin, error) = &errors[0];
        let files = FilesOfEntry::default();
        let made_up = Entry::made_up(self.is_of_connection, &files);
        if let Err(common) = self.read_copies(made_up, definitions, &[])
            && errors
                .iter()
                .any(|(_, error)| error.to_string() == common.to_string())
        {
            return Err(common);
        }
        let is_same = |(_, other): &(_, Error)| other.to_string() == error.to_string();
        if errors.len() > 1 && errors.iter().all(is_same) {
            bail!("{error:#}; this is so for all {} entries", errors.len());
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
