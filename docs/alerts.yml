# Prometheus alert rules for poller. With shared state every node reports the same stored figures,
# hence the `max by`.
groups:
  - name: poller
    rules:
      - alert: PollerSourceStale
        # A source that has never succeeded counts from the start of the process.
        expr: |
          time() - (
            max by (job, source) (poller_last_success_timestamp_seconds)
            or min by (job, source) (poller_interval_seconds * 0 + on (job, instance) group_left poller_start_time_seconds)
          ) > max by (job, source) (poller_interval_seconds) * 2 + 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} has had no successful poll for {{ $value | humanizeDuration }}"
      - alert: PollerDeletionsHeld
        expr: max by (job, source) (poller_deletions_held) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} lacks {{ $value }} keys, and deletes none until that is allowed"
      - alert: PollerEntryBroken
        expr: poller_config_broken_entries > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has entries that are wrong; `poller check` names them"
      - alert: PollerBacklogGrowing
        expr: |
          max by (job, sink) (deriv(poller_backlog_events[15m])) > 0
          and max by (job, sink) (min_over_time(poller_backlog_events[15m])) > 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of {{ $labels.sink }} keeps growing"
      - alert: PollerSinkStuck
        expr: |
          max by (job, sink) (min_over_time(poller_backlog_events[15m])) > 0
          and sum by (job, sink) (increase(poller_delivery_failures_total[15m])) > 0
          and sum by (job, sink) (increase(poller_delivered_events_total[15m])) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sink }} has taken no event for 15 minutes"
      - alert: PollerStateAway
        expr: poller_state_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read its state"
