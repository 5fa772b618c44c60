//! Reads, sets and deletes values by their paths, on which all of jq's assignments rest.
//!
//! A path is a list of steps. A step is a member's name, an index, or a slice like
//! `{"start": 1, "end": null}`.

use std::collections::HashSet;
use std::rc::Rc;

use jaq_json::{Map, Val};

use super::value::{
    Error, Result, describe, index_error, lookup, number_of, resolve_index, resolve_slice,
};

/// The greatest index that can be assigned to, as in jq. Filling an array up to a greater one would
/// take all of the memory.
const MAX_INDEX: usize = (1 << 29) - 1;

/// Returns the value at a path, or `null` if it is missing.
pub fn get(value: &Val, path: &[Val]) -> Result<Val> {
    path.iter()
        .try_fold(value.clone(), |value, step| lookup(&value, step))
}

/// Returns the value at a path and leaves `null` behind, so that changing the result does not have
/// to copy it.
pub fn take(value: &mut Val, path: &[Val]) -> Result<Val> {
    let Some((step, rest)) = path.split_first() else {
        return Ok(std::mem::take(value));
    };
    match child_mut(value, step) {
        Some(child) => take(child, rest),
        None => get(value, path),
    }
}

fn child_mut<'v>(value: &'v mut Val, step: &Val) -> Option<&'v mut Val> {
    match value {
        Val::Obj(members) => Rc::make_mut(members).get_mut(step),
        Val::Arr(elements) => {
            let index = resolve_index(number_of(step).ok()?, elements.len())?;
            Rc::make_mut(elements).get_mut(index)
        }
        _ => None,
    }
}

/// Sets the value at a path, and creates the objects and arrays that are missing on the way.
pub fn set(value: &mut Val, path: &[Val], new: Val) -> Result<()> {
    let Some((step, rest)) = path.split_first() else {
        *value = new;
        return Ok(());
    };
    match (&value, step) {
        (Val::Null, Val::TStr(_)) => *value = Val::obj(Map::default()),
        (Val::Null, Val::Num(_) | Val::Obj(_)) => *value = Val::from_iter([]),
        _ => {}
    }
    match (&mut *value, step) {
        (Val::Obj(members), Val::TStr(_)) => {
            let member = Rc::make_mut(members).entry(step.clone()).or_default();
            set(member, rest, new)
        }
        (Val::Arr(elements), Val::Num(_)) => {
            let element = element_or_insert(Rc::make_mut(elements), number_of(step)?)?;
            set(element, rest, new)
        }
        (Val::Arr(elements), Val::Obj(slice)) => {
            let range = resolve_slice(slice, elements.len())?;
            let mut part: Val = elements[range.clone()].iter().cloned().collect();
            set(&mut part, rest, new)?;
            let Val::Arr(part) = part else {
                return Err(Error::str(
                    "A slice of an array can only be assigned another array",
                ));
            };
            Rc::make_mut(elements).splice(range, part.iter().cloned());
            Ok(())
        }
        (Val::TStr(_), Val::Obj(_)) => Err(Error::str("Cannot update string slices")),
        _ => Err(index_error(value, step)),
    }
}

/// Returns the element at an index. An array that is too short is first filled up with `null`.
fn element_or_insert(elements: &mut Vec<Val>, index: f64) -> Result<&mut Val> {
    let index = resolve_index(index, elements.len())
        .ok_or_else(|| Error::str("Out of bounds negative array index"))?;
    if index > MAX_INDEX {
        return Err(Error::str("Array index too large"));
    }
    if index >= elements.len() {
        elements.resize(index + 1, Val::Null);
    }
    Ok(&mut elements[index])
}

/// Deletes all of the `paths` at once, so that no deletion moves the element of another.
pub fn delete(value: &mut Val, mut paths: Vec<&[Val]>) -> Result<()> {
    // Sorting brings the paths with the same first step together, the shortest first.
    paths.sort();
    if paths.first().is_some_and(|path| path.is_empty()) {
        *value = Val::Null;
        return Ok(());
    }
    let mut children_to_delete = Vec::new();
    for group in paths.chunk_by(|left, right| left[0] == right[0]) {
        let shortest = group[0];
        if let [step] = shortest {
            children_to_delete.push(step);
            continue;
        }
        let child_path = &shortest[..1];
        let mut child = take(value, child_path)?;
        if child != Val::Null {
            let inner_paths = group.iter().map(|path| &path[1..]).collect();
            delete(&mut child, inner_paths)?;
            set(value, child_path, child)?;
        }
    }
    delete_children(value, &children_to_delete)
}

/// Deletes the members or elements at the `steps`, which must be sorted.
fn delete_children(value: &mut Val, steps: &[&Val]) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    match value {
        Val::Null => {}
        Val::Obj(members) => {
            if let Some(step) = steps.iter().find(|step| !matches!(step, Val::TStr(_))) {
                return Err(delete_error(step));
            }
            Rc::make_mut(members).retain(|name, _| steps.binary_search(&name).is_err());
        }
        Val::Arr(elements) => {
            let to_delete = indexes_at(steps, elements.len())?;
            let mut index = 0;
            Rc::make_mut(elements).retain(|_| {
                let is_kept = !to_delete.contains(&index);
                index += 1;
                is_kept
            });
        }
        _ => return Err(delete_error(steps[0])),
    }
    Ok(())
}

/// Returns the indexes that the `steps` cover in an array of this `length`.
fn indexes_at(steps: &[&Val], length: usize) -> Result<HashSet<usize>> {
    let mut indexes = HashSet::new();
    for step in steps {
        match step {
            Val::Num(_) => indexes.extend(resolve_index(number_of(step)?, length)),
            Val::Obj(slice) => indexes.extend(resolve_slice(slice, length)?),
            _ => return Err(delete_error(step)),
        }
    }
    Ok(indexes)
}

fn delete_error(step: &Val) -> Error {
    Error::str(format!("Cannot delete {}", describe(step)))
}
