rule_files: [../../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'waypost_last_step_timestamp_seconds{run="stuck"}', values: 60x30}
      - {series: 'waypost_last_step_timestamp_seconds{run="fine"}', values: 1+60x30}
      - {series: 'waypost_rank_sample_seconds{run="fine",rank="0"}', values: 1x30}
      - {series: 'waypost_rank_sample_seconds{run="fine",rank="1"}', values: 2x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: WaypostJobStalled
        exp_alerts:
          - exp_labels: {run: stuck, severity: page}
            exp_annotations: {summary: stuck has completed no step for 15 minutes}
      - eval_time: 20m
        alertname: WaypostSlowRank
        exp_alerts:
          - exp_labels: {run: fine, rank: "1", severity: warn}
            exp_annotations: {summary: Rank 1 holds fine up}
