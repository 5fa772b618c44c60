rule_files: [../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'poller_start_time_seconds{job="p", instance="a"}', values: 0x60 }
      - { series: 'poller_interval_seconds{job="p", instance="a", source="fresh"}', values: 60x60 }
      - { series: 'poller_interval_seconds{job="p", instance="a", source="stale"}', values: 60x60 }
      - { series: 'poller_interval_seconds{job="p", instance="a", source="never"}', values: 60x60 }
      - { series: 'poller_interval_seconds{job="p", instance="a", source="daily"}', values: 86400x60 }
      - { series: 'poller_last_success_timestamp_seconds{job="p", instance="a", source="fresh"}', values: 0+60x60 }
      - { series: 'poller_last_success_timestamp_seconds{job="p", instance="a", source="stale"}', values: 600x60 }
      - { series: 'poller_last_success_timestamp_seconds{job="p", instance="a", source="paused"}', values: 0x60 }
      - { series: 'poller_backlog_events{job="p", instance="a", sink="growing"}', values: 0+50x60 }
      - { series: 'poller_backlog_events{job="p", instance="a", sink="draining"}', values: 9000-50x60 }
      - { series: 'poller_config_broken_entries{job="p", instance="a"}', values: 2x60 }
      - { series: 'poller_config_broken_entries{job="p", instance="b"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 10m
        alertname: PollerEntryBroken
        exp_alerts:
          - exp_labels: { job: p, instance: a, severity: warning }
            exp_annotations: { summary: "a has entries that are wrong; `poller check` names them" }
      - eval_time: 10m
        alertname: PollerSourceStale
      - eval_time: 40m
        alertname: PollerSourceStale
        exp_alerts:
          - exp_labels: { job: p, source: stale, severity: warning }
            exp_annotations: { summary: stale has had no successful poll for 30m 0s }
          - exp_labels: { job: p, source: never, severity: warning }
            exp_annotations: { summary: never has had no successful poll for 40m 0s }
      - eval_time: 40m
        alertname: PollerBacklogGrowing
        exp_alerts:
          - exp_labels: { job: p, sink: growing, severity: warning }
            exp_annotations: { summary: The backlog of growing keeps growing }
