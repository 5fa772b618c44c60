//! What a container needs: the manifest's config and probes work, and so does a start without a cache.

use std::fs;

use serde_json::json;

use crate::bench::*;
use crate::programs::free_port;
use crate::server::*;

#[test]
fn jq_is_not_compiled_at_the_start_and_needs_no_cache() {
    let api = Server::always(json!({"items": [1]}));
    let bench = Bench::source(&api.url, &[SPLIT]).with_variable("POLLER_CACHE", "/dev/null/cache");
    let run = bench.poller(&["run", "--once", "--verbose"], 0);
    assert_eq!(run.data(), json!([1]));
    assert!(
        !run.stderr.contains("compil") && !run.stderr.contains("cache"),
        "{}",
        run.stderr
    );
}

#[test]
#[ignore = "needs curl"]
fn the_kubernetes_manifests_config_runs_and_answers_its_probes() {
    let manifest = fs::read_to_string(repository().join("packaging/kubernetes.yaml")).unwrap();
    let between = |start, end| {
        manifest
            .split(start)
            .skip(1)
            .map(move |rest: &str| rest.split(end).next().unwrap())
    };
    let api = Server::always(json!({"orders": [{"id": 1}]}));
    let address = format!("127.0.0.1:{}", free_port());
    let config = between("poller.toml: |", "---")
        .next()
        .unwrap()
        .replace("/var/lib/poller/", "")
        .replace("0.0.0.0:9464", &address)
        .replace("https://shop.example", &api.url);
    let bench = Bench::new(&config)
        .with_variable("ADMIN_TOKEN", "admin")
        .with_variable("METRICS_TOKEN", "metrics");
    let arguments: Vec<&str> =
        serde_json::from_str(between("args: ", "\n").next().unwrap()).unwrap();
    let _poller = bench.start(&arguments[1..]);
    let succeeds = |path: &str, header: &str| {
        let curl = bench
            .program(&[
                "curl",
                "--fail",
                "-H",
                header,
                &format!("http://{address}{path}"),
            ])
            .output();
        curl.unwrap().status.success()
    };
    let probes = Vec::from_iter(between("path: ", ","));
    assert_eq!(probes, ["/healthz", "/readyz"]);
    for path in probes {
        wait_for(|| succeeds(path, "Host: poller:9464"));
    }
    assert!(succeeds("/metrics", "Authorization: Bearer metrics"));
    wait_for(|| api.count() == 1);
}
