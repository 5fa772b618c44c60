//! The manual is true: its configs are valid, its links lead somewhere, and the tutorial's commands
//! print what it shows.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use wildmatch::WildMatchPattern;

use crate::bench::*;
use crate::programs::{free_port, shell};

/// In the manual's output, `…` stands for any text.
type ShownLine = WildMatchPattern<'…', '\0'>;

/// The certificates and the key file that the page on connections names.
const MAKE_KEYS: &str =
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=client -keyout client.key -out client.pem
    cp client.pem ca.pem";

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let others =
        ["README.md", "CHANGELOG.md", "examples/README.md"].map(|name| repository().join(name));
    let is_markdown = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "md");
    docs.filter(is_markdown).chain(others).collect()
}

/// Returns the language and the text of each fenced block.
fn code_blocks(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks
        .map(|block| block.split_once('\n').unwrap())
        .collect()
}

/// Gives a value to each variable that has no default.
fn with_dummy_variables(mut bench: Bench, config: &str) -> Bench {
    for reference in config.split("${").skip(1) {
        let name = reference
            .split('}')
            .next()
            .unwrap()
            .trim_start_matches("secret:");
        if !name.contains(':') {
            let value = if name.ends_with("URL") {
                "http://127.0.0.1:1"
            } else {
                // This is Base64 too, as a webhook's secret must be.
                "dummy000"
            };
            bench = bench.with_variable(name, value);
        }
    }
    bench
}

#[test]
#[ignore = "needs openssl"]
fn every_config_in_the_manual_passes_check() {
    let mut bench = Bench::new("");
    shell(&bench, MAKE_KEYS);
    let key = bench.file("client.key").stdout;
    bench.write(
        "service-account.json",
        serde_json::json!({"private_key": key}).to_string(),
    );
    for (directory, content) in [
        ("shops", "token = 'dummy'"),
        ("conf.d", "sources.s.url = 'http://127.0.0.1:1'"),
    ] {
        fs::create_dir(bench.path(directory)).unwrap();
        bench.write(&format!("{directory}/a.toml"), content);
    }
    let mut checked = 0;
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap();
        for (_, config) in code_blocks(&page)
            .into_iter()
            .filter(|(language, _)| *language == "toml")
        {
            bench = with_dummy_variables(bench, config);
            bench.write("poller.toml", config);
            let output = bench.command(&["check"]).output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.success(),
                "{}:\n{config}\n{log}",
                path.display()
            );
            checked += 1;
        }
    }
    assert!(checked >= 25, "only {checked} configs were found");
}

/// Returns the anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading
        .trim_start_matches('#')
        .trim()
        .to_lowercase()
        .replace(' ', "-");
    words
        .chars()
        .filter(|c| c.is_alphanumeric() || "-_".contains(*c))
        .collect()
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap();
        let prose: String = page.split('`').step_by(2).collect();
        let links = prose
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            assert!(target.exists(), "{}: {link}", path.display());
            if !fragment.is_empty() {
                let text = fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(
                    headings.any(|heading| anchor(heading) == fragment),
                    "{}: {link}",
                    path.display()
                );
            }
        }
    }
}

/// Returns the first line of `shown` that `output` lacks. Lines may come in any order.
fn first_missing<'a>(shown: &'a str, output: &str) -> Option<&'a str> {
    let is_printed = |line: &str| {
        output
            .lines()
            .any(|printed| ShownLine::new(line).matches(printed))
    };
    shown
        .lines()
        .find(|line| !line.is_empty() && !is_printed(line))
}

/// Runs a command of the tutorial, and checks its output. It returns one that goes on running.
fn run_command(bench: &Bench, command: &str, shown: &str) -> Option<Running> {
    let log = format!("output-{}", fastrand::u64(..));
    let file = File::create(bench.path(&log)).unwrap();
    let background = command.strip_suffix(" &");
    let script = background.map_or(command.to_owned(), |command| format!("exec {command}"));
    let mut shell = bench.program(&["sh", "-c", &script]);
    shell.stdout(file.try_clone().unwrap()).stderr(file);
    let mut running = Running(shell.spawn().unwrap());
    if background.is_some() {
        wait_for(|| first_missing(shown, &bench.file(&log).stdout).is_none());
        return Some(running);
    }
    let status = running.wait();
    let output = bench.file(&log).stdout;
    assert_eq!(
        (status, first_missing(shown, &output)),
        (Some(0), None),
        "$ {command}\n{output}"
    );
    None
}

#[test]
#[ignore = "needs curl and Python"]
fn the_tutorial_does_what_it_shows() {
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    assert_eq!(
        follow(&page),
        3,
        "the sample API, the receiver and poller are left running"
    );
}

#[test]
fn the_readmes_first_screen_does_what_it_shows() {
    let page = fs::read_to_string(repository().join("README.md")).unwrap();
    assert_eq!(follow(page.split("From a clone").next().unwrap()), 1);
}

/// Writes a page's files and runs its commands. Returns how many of those go on running.
fn follow(page: &str) -> usize {
    let page = page
        .replace("8787", &free_port().to_string())
        .replace("8788", &free_port().to_string());
    let binaries = Path::new(env!("CARGO_BIN_EXE_poller")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let bench = Bench::new("").with_variable("PATH", &path);

    let mut background = Vec::new();
    for (language, text) in code_blocks(&page) {
        if language == "console" {
            for step in format!("\n{text}").split("\n$ ").skip(1) {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                background.extend(run_command(&bench, command, shown));
            }
        } else {
            let name = text
                .lines()
                .next()
                .unwrap()
                .strip_prefix("# ")
                .expect("a file's name");
            fs::write(bench.path(name), text).unwrap();
        }
    }
    background.len()
}
