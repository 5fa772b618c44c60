//! Reads, sets and deletes values by their paths, on which all of jq's assignments rest.

use std::collections::HashSet;
use std::mem::take;
use std::rc::Rc;

use jaq_json::{Map, Val};

use super::value::{Error, Result, bounds, cannot_index, describe, lookup, number_of, position};

/// jq refuses a greater index too. Filling an array up to it would take all of the memory.
const MAX_INDEX: usize = 1 << 29;

pub fn get(value: &Val, path: &[Val]) -> Result<Val> {
    path.iter().try_fold(value.clone(), |value, step| lookup(&value, step))
}

/// Like [`get`], but leaves `null` behind, so that changing the result does not have to copy it.
pub fn take_out(value: &mut Val, path: &[Val]) -> Result<Val> {
    let Some((step, rest)) = path.split_first() else { return Ok(take(value)) };
    match child_mut(value, step) {
        Some(child) => take_out(child, rest),
        None => get(value, path),
    }
}

fn child_mut<'v>(value: &'v mut Val, step: &Val) -> Option<&'v mut Val> {
    match value {
        Val::Obj(members) => Rc::make_mut(members).get_mut(step),
        Val::Arr(elements) => {
            let at = position(number_of(step).ok()?, elements.len())?;
            Rc::make_mut(elements).get_mut(at)
        }
        _ => None,
    }
}

/// Makes the objects and arrays that are missing on the way.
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
            set(Rc::make_mut(members).entry(step.clone()).or_default(), rest, new)
        }
        (Val::Arr(elements), Val::Num(_)) => {
            let at = position(number_of(step)?, elements.len())
                .ok_or_else(|| Error::str("Out of bounds negative array index"))?;
            if at >= MAX_INDEX {
                return Err(Error::str("Array index too large"));
            }
            let elements = Rc::make_mut(elements);
            elements.resize(elements.len().max(at + 1), Val::Null);
            set(&mut elements[at], rest, new)
        }
        (Val::Arr(elements), Val::Obj(slice)) => {
            let range = bounds(slice, elements.len())?;
            let mut part: Val = elements[range.clone()].iter().cloned().collect();
            set(&mut part, rest, new)?;
            let Val::Arr(part) = part else {
                return Err(Error::str("A slice of an array can only be assigned another array"));
            };
            Rc::make_mut(elements).splice(range, part.iter().cloned());
            Ok(())
        }
        (Val::TStr(_), Val::Obj(_)) => Err(Error::str("Cannot update string slices")),
        _ => Err(cannot_index(value, step)),
    }
}

/// Deletes all of the `paths` at once, so that no deletion moves the element of another.
pub fn delete(value: &mut Val, mut paths: Vec<&[Val]>) -> Result<()> {
    paths.sort();
    if paths.first().is_some_and(|path| path.is_empty()) {
        *value = Val::Null;
        return Ok(());
    }
    let mut doomed = Vec::new();
    for group in paths.chunk_by(|one, other| one[0] == other[0]) {
        let step = &group[0][..1];
        if group[0].len() == 1 {
            doomed.push(&step[0]);
            continue;
        }
        let mut child = take_out(value, step)?;
        if child != Val::Null {
            delete(&mut child, group.iter().map(|path| &path[1..]).collect())?;
            set(value, step, child)?;
        }
    }
    delete_children(value, &doomed)
}

fn delete_children(value: &mut Val, steps: &[&Val]) -> Result<()> {
    let refusal = |step| Error::str(format!("Cannot delete {}", describe(step)));
    match value {
        _ if steps.is_empty() => {}
        Val::Null => {}
        Val::Obj(members) => {
            if let Some(step) = steps.iter().find(|step| !matches!(step, Val::TStr(_))) {
                return Err(refusal(step));
            }
            Rc::make_mut(members).retain(|name, _| steps.binary_search(&name).is_err());
        }
        Val::Arr(elements) => {
            let mut doomed = HashSet::new();
            for step in steps {
                match step {
                    Val::Num(_) => doomed.extend(position(number_of(step)?, elements.len())),
                    Val::Obj(slice) => doomed.extend(bounds(slice, elements.len())?),
                    _ => return Err(refusal(step)),
                }
            }
            let mut places = 0..;
            Rc::make_mut(elements)
                .retain(|_| places.next().is_some_and(|at| !doomed.contains(&at)));
        }
        _ => return Err(refusal(steps[0])),
    }
    Ok(())
}
