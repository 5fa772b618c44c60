# Prometheus alert rules for poller. With shared state every node reports the same stored figures,
# hence the `max by`.
groups:
  - name: poller
    rules:
      - alert: PollerDown
        # This finds the jobs that have had a poller within a day, whatever they are named.
        expr: up == 0 and on (job, instance) last_over_time(poller_start_time_seconds[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: PollerFrozen
        expr: max by (job) (poller_frozen_processes) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "A poller is frozen or cannot write its state; `poller state` names it"
      - alert: PollerSourceUnhealthy
        # A source that fails between its retries may look well for a moment.
        expr: min by (job, source) (avg_over_time(poller_source_healthy[10m])) < 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} is not keeping up; `poller state` says why"
      - alert: PollerSinkStuck
        expr: min by (job, sink) (avg_over_time(poller_sink_healthy[10m])) < 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sink }} is failing; `poller state` says why"
      - alert: PollerNewDeadLetters
        expr: max by (job, source) (poller_dead_letters - min_over_time(poller_dead_letters[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} has {{ $value }} new dead letters"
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
          unless max by (job, sink) (poller_sink_collects_objects) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of {{ $labels.sink }} keeps growing"
      - alert: PollerStateAway
        expr: poller_state_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read its state"
