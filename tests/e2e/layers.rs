//! The host's modules form layers, and each imports only from the rows below its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::bench::repository;

/// The top-level modules of `host/src`, from the lowest row up.
const LAYERS: [&[&str]; 8] = [
    &["base"],
    &["model"],
    &["config", "poll", "hooks", "http", "store"],
    &["auth"],
    &["sinks"],
    &["runtime"],
    &["admin", "simulation", "fuzzing"],
    &["cli"],
];

fn row_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns the top-level modules that the code names. It is `depth` modules below the crate's root,
/// so that many `super`s lead there too.
fn imported_modules(code: &str, depth: usize) -> BTreeSet<String> {
    let lines = code
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let code: String = lines.collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut modules = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let paths = match path.strip_prefix('{') {
            // `use crate::{a, b::c};` names several.
            Some(list) => list.split(';').next().unwrap().split(',').collect(),
            None => vec![path],
        };
        for path in paths {
            let name = path
                .trim()
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .unwrap();
            if row_of(name).is_some() {
                modules.insert(name.to_owned());
            }
        }
    }
    modules
}

#[test]
fn each_module_imports_only_from_the_rows_below() {
    let source = repository().join("host/src");
    let mut violations = Vec::new();
    for module in LAYERS.concat() {
        for file in rust_files(&source.join(module)) {
            // A unit test may build its input with any layer.
            if file.ends_with("tests.rs") || file.parent().unwrap().ends_with("tests") {
                continue;
            }
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let path = file.strip_prefix(&source).unwrap();
            let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
            for imported in imported_modules(code, depth) {
                if imported != module && row_of(&imported) >= row_of(module) {
                    violations.push(format!("{} imports {imported}", path.display()));
                }
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn every_module_has_a_row_and_no_file_is_loose() {
    let entries = fs::read_dir(repository().join("host/src")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let expected = LAYERS.concat().into_iter().chain(["lib.rs", "main.rs"]);
    assert_eq!(
        BTreeSet::from_iter(names),
        expected.map(String::from).collect()
    );
}

#[test]
fn an_import_is_found_in_every_form() {
    let code = "use crate::{\n    http::Client,\n    poll,\n};\n// crate::cli\nuse super::super::store;\nuse super::admin;\nfn f() { crate::runtime::g() }";
    assert_eq!(
        Vec::from_iter(imported_modules(code, 2)),
        ["http", "poll", "runtime", "store"]
    );
}
