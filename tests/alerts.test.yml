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
      - { series: 'poller_backlog_events{job="p", instance="a", sink="bucket"}', values: 0+50x60 }
      - { series: 'poller_sink_collects_objects{job="p", instance="a", sink="bucket"}', values: 1x60 }
      - { series: 'poller_source_healthy{job="p", instance="a", source="child"}', values: 1x20 0x40 }
      - { series: 'poller_source_healthy{job="p", instance="a", source="blip"}', values: 1x30 0x2 1x27 }
      - { series: 'poller_sink_healthy{job="p", instance="a", sink="hook"}', values: 1x20 0x40 }
      - { series: 'poller_sink_healthy{job="p", instance="a", sink="fine"}', values: 1x60 }
      - { series: 'poller_dead_letters{job="p", instance="a", source="child"}', values: 5x20 8x40 }
      - { series: 'poller_dead_letters{job="p", instance="a", source="old"}', values: 5x60 }
      - { series: 'poller_frozen_processes{job="p", instance="a"}', values: 0x20 1x40 }
      - { series: 'poller_start_time_seconds{job="p", instance="gone"}', values: 0x10 }
      - { series: 'up{job="p", instance="gone"}', values: 1x10 0x50 }
      - { series: 'up{job="other", instance="c"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 40m
        alertname: PollerDown
        exp_alerts:
          - exp_labels: { job: p, instance: gone, severity: critical }
            exp_annotations: { summary: gone does not answer }
      - eval_time: 40m
        alertname: PollerFrozen
        exp_alerts:
          - exp_labels: { job: p, severity: critical }
            exp_annotations: { summary: "A poller is frozen or cannot write its state; `poller state` names it" }
      - eval_time: 40m
        alertname: PollerSourceUnhealthy
        exp_alerts:
          - exp_labels: { job: p, source: child, severity: warning }
            exp_annotations: { summary: "child is not keeping up; `poller state` says why" }
      - eval_time: 40m
        alertname: PollerSinkStuck
        exp_alerts:
          - exp_labels: { job: p, sink: hook, severity: warning }
            exp_annotations: { summary: "hook is failing; `poller state` says why" }
      - eval_time: 40m
        alertname: PollerNewDeadLetters
        exp_alerts:
          - exp_labels: { job: p, source: child, severity: warning }
            exp_annotations: { summary: child has 3 new dead letters }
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
