//! Finds cycles among tables that name each other, such as sources with `for_each`.

use std::collections::HashSet;

/// Returns a path from `start` back to itself, like `a → b → a`, if there is one. `successors`
/// returns the names that a name refers to.
pub fn find_cycle<'a>(start: &'a str, successors: impl Fn(&str) -> Vec<&'a str>) -> Option<String> {
    let mut paths = vec![vec![start]];
    let mut visited = HashSet::new();
    while let Some(path) = paths.pop() {
        let last = path[path.len() - 1];
        for name in successors(last) {
            let mut longer = path.clone();
            longer.push(name);
            if name == start {
                return Some(longer.join(" → "));
            }
            if visited.insert(name) {
                paths.push(longer);
            }
        }
    }
    None
}
