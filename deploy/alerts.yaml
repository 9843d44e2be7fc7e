# Example Prometheus rules. docs/metrics.md lists the metrics, and shows how to scrape them.
groups:
  - name: waypost-agents
    rules:
      - alert: WaypostJobStalled
        expr: time() - max by (run) (waypost_last_step_timestamp_seconds > 0) > 900
        labels: {severity: page}
        annotations: {summary: "{{ $labels.run }} has completed no step for 15 minutes"}
      - alert: WaypostNoRecentCheckpoint
        expr: time() - max by (run) (waypost_last_checkpoint_timestamp_seconds) > 3600
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.run }} has over an hour of unsaved work"}
      - alert: WaypostSavesHoldUpTraining
        expr: max by (run) (rate(waypost_checkpoint_stall_seconds_total[30m])) > 0.05
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.run }} waits for saves over 5% of the time"}
      - alert: WaypostRepeatedFailures
        expr: max by (run) (increase(waypost_recoveries_total[30m])) > 3
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.run }} keeps failing and recovering"}
      - alert: WaypostLossNotFinite
        expr: max by (run) (increase(waypost_skipped_steps_total[10m])) > 0
        labels: {severity: warn}
        annotations: {summary: "{{ $labels.run }} skips steps whose loss or gradient is not finite"}
      - alert: WaypostSlowRank
        expr: >-
          waypost_rank_sample_seconds
          > on (run) group_left 1.5 * quantile by (run) (0.25, waypost_rank_sample_seconds > 0)
        for: 10m
        labels: {severity: warn}
        annotations: {summary: "Rank {{ $labels.rank }} holds {{ $labels.run }} up"}

  - name: waypost-cluster
    rules:
      - alert: WaypostClusterHasNoLeader
        expr: max(waypost_cluster_has_leader) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The coordinator has no quorum, so no job can save"}
      - alert: WaypostNodeUnreachable
        expr: max by (node) (waypost_cluster_node_reachable) == 0
        for: 5m
        labels: {severity: warn}
        annotations: {summary: "The leader cannot reach {{ $labels.node }}"}
      - alert: WaypostJobFailed
        expr: max by (run) (waypost_job_state{state="failed"} unless waypost_job_state{state="failed"} offset 1h)
        labels: {severity: page}
        annotations: {summary: "{{ $labels.run }} has failed"}
