//! `poller run --watch`.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::bench::*;
use crate::client::*;
use crate::copies::*;
use crate::server::*;

fn last_token(api: &Server, path: &str) -> Option<String> {
    let requests = api.requests();
    let last = requests.iter().rfind(|request| request.path() == path)?;
    last.header("x-token").map(String::from)
}

#[test]
fn an_entry_comes_and_goes_with_its_file_and_disturbs_no_other() {
    let api = echo_api();
    let bench = shops(&api, &["a"], &["every = '1h'"]);
    let poller = bench.start(&["--watch"]);
    wait_for(|| api.count() == 1);
    add_shop(&bench, "b");
    bench.wait_for_log("1 added, 0 changed, 0 removed");
    wait_for(|| sorted_sources(&bench.file("stdout")) == ["s@a", "s@b"]);
    fs::remove_file(bench.path("shops/a.toml")).unwrap();
    bench.wait_for_log("0 added, 0 changed, 1 removed");
    poller.stop(Signal::TERM);
    assert_eq!(api.targets(), ["/a", "/b"]);
    add_shop(&bench, "a");
    assert!(bench.once().events().is_empty());
}

#[test]
fn a_directory_that_is_gone_and_an_entry_that_is_wrong_stop_nothing() {
    let api = echo_api();
    let bench = shops(&api, &["a", "b"], &["every = '50ms'", ADMIN]);
    let _poller = bench.start(&["--watch"]);
    let admin = Client::of_admin(&bench, 1);
    let goes_on = || {
        let asked = api.count();
        wait_for(|| {
            api.requests()[asked..]
                .iter()
                .filter(|request| request.path() == "/a")
                .count()
                > 2
        });
    };
    fs::rename(bench.path("shops"), bench.path("away")).unwrap();
    bench.wait_for_log("no file matches this pattern");
    goes_on();
    fs::rename(bench.path("away"), bench.path("shops")).unwrap();
    bench.wait_for_log("0 added, 0 changed, 0 removed");

    bench.write("shops/a.toml", "token = ");
    bench.wait_for_log("It goes on as it was before.");
    wait_for(|| admin.metric("poller_config_broken_entries") == Some(1.0));
    goes_on();
    bench.write("shops/a.toml", "token = 'mended'");
    wait_for(|| last_token(&api, "/a").as_deref() == Some("mended"));
    assert_eq!(admin.metric("poller_config_broken_entries"), Some(0.0));
    wait_for(|| sorted_sources(&bench.file("stdout")) == ["s@a", "s@a", "s@b"]);
}

#[test]
fn a_secret_is_read_again_wherever_it_is_named() {
    let api = echo_api();
    let bench = Bench::new(&format!(
        "[connections.c]
        base_url = '{}'
        headers.x-token = '${{file:shared}}'
        [sources.all]
        each = ['a', 'b']
        connection = 'c'
        url = '/all/${{each.name}}'
        every = '50ms'
        [sources.own]
        each = ['a', 'b']
        connection = 'c'
        url = '/own/${{each.name}}'
        every = '50ms'
        headers.x-token = '${{file:key-${{each.name}}}}'",
        api.url
    ));
    for name in ["shared", "key-a", "key-b"] {
        bench.write(name, "first");
    }
    let _poller = bench.start(&["--watch"]);
    bench.wait_for_log("polling 4 sources");
    for (name, path) in [("key-b", "/own/b"), ("shared", "/all/b")] {
        bench.write(name, "second");
        wait_for(|| last_token(&api, path).as_deref() == Some("second"));
    }
    assert_eq!(last_token(&api, "/own/a").as_deref(), Some("first"));
}

#[test]
fn a_swap_of_symbolic_links_as_kubernetes_does_it_is_seen() {
    let api = echo_api();
    let bench = shops(&api, &[], &["every = '50ms'"]);
    let publish = |version: &str| {
        fs::create_dir(bench.path(&format!("shops/..{version}"))).unwrap();
        bench.write(
            &format!("shops/..{version}/a.toml"),
            format!("token = '{version}'"),
        );
        symlink(format!("..{version}"), bench.path("shops/..next")).unwrap();
        fs::rename(bench.path("shops/..next"), bench.path("shops/..data")).unwrap();
    };
    publish("one");
    symlink("..data/a.toml", bench.path("shops/a.toml")).unwrap();
    let _poller = bench.start(&["--watch"]);
    for version in ["one", "two", "six"] {
        if version != "one" {
            publish(version);
        }
        wait_for(|| last_token(&api, "/a").as_deref() == Some(version));
    }
}

#[test]
fn the_config_an_included_file_and_a_module_are_watched() {
    let api = echo_api();
    let bench = Bench::new("include = 'more.toml'\n[modules.m]\npath = 'm.wasm'");
    let module = |path| bench.write("m.wasm", fs::read(repository().join(path)).unwrap());
    let source = |path| {
        format!(
            "[sources.s]\nurl = '{}/{path}'\nmodule = 'm'\nevery = '50ms'\n{NO_RETRY}",
            api.url
        )
    };
    module("examples/orders/module.wasm");
    bench.write("more.toml", source("first"));
    let _poller = bench.start(&["--watch"]);
    bench.wait_for_log("polling 1 source");
    let reloads = || bench.log().matches("0 added, 1 changed").count();
    module("tests/modules/unruly/module.wasm");
    wait_for(|| reloads() == 1);
    bench.write("more.toml", source("second"));
    wait_for(|| reloads() == 2);
    bench.write("poller.toml", "include = 'other.toml'");
    bench.wait_for_log("`other.toml`: no file matches");
    bench.write("other.toml", format!("sources.t.url = '{}/third'", api.url));
    wait_for(|| api.targets().contains(&"/third".into()));
}
