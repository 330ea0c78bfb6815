# For `promtool test rules`. Each alert is quiet while all is well, and fires once its trouble has lasted.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="ringgate",instance="a"}', values: 1x4 0x20 }
    alert_rule_test:
      - { alertname: RinggateDown, eval_time: 4m }
      - alertname: RinggateDown
        eval_time: 22m
        exp_alerts:
          - exp_labels: { job: ringgate, instance: a, severity: page }
            exp_annotations:
              summary: The gateway does not answer scrapes.
  - interval: 1m
    input_series:
      - { series: 'ringgate_ready{instance="a"}', values: 1x4 0x20 }
    alert_rule_test:
      - { alertname: RinggateStoreFailing, eval_time: 4m }
      - alertname: RinggateStoreFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: Messages cannot be stored. /readyz says why.
  # The disk of a is filling, that of b is not, and c is on MySQL.
  - interval: 5m
    input_series:
      - { series: 'ringgate_store_free_bytes{instance="a"}', values: 5000x100 5000-10x100 }
      - { series: 'ringgate_store_min_free_bytes{instance="a"}', values: 300x201 }
      - { series: 'ringgate_store_free_bytes{instance="b"}', values: 5000x201 }
      - { series: 'ringgate_store_min_free_bytes{instance="b"}', values: 300x201 }
      - { series: 'ringgate_store_free_bytes{instance="c"}', values: 0x201 }
      - { series: 'ringgate_store_min_free_bytes{instance="c"}', values: 0x201 }
    alert_rule_test:
      - { alertname: RinggateDiskFilling, eval_time: 8h }
      - alertname: RinggateDiskFilling
        eval_time: 16h
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: At this pace the embedded store will refuse sends within three days, for lack of disk space.
  - interval: 1m
    input_series:
      - { series: 'ringgate_refusals_total{instance="a",code="UNAVAILABLE"}', values: 0x4 600+600x20 }
    alert_rule_test:
      - { alertname: RinggateSendsRefused, eval_time: 4m }
      - alertname: RinggateSendsRefused
        eval_time: 22m
        exp_alerts:
          - exp_labels: { code: UNAVAILABLE, instance: a, severity: page }
            exp_annotations:
              summary: Sends are being refused, because the store or the hook cannot keep up.
  - interval: 1m
    input_series:
      - { series: 'ringgate_connections{instance="a"}', values: 80x4 95x20 }
      - { series: 'ringgate_max_connections{instance="a"}', values: 100x25 }
    alert_rule_test:
      - { alertname: RinggateNearlyFull, eval_time: 4m }
      - alertname: RinggateNearlyFull
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: Over nine tenths of max_connections are in use.
  - interval: 1m
    input_series:
      - { series: 'ringgate_accept_failures_total{instance="a"}', values: 0x4 1+1x20 }
    alert_rule_test:
      - { alertname: RinggateAcceptFailing, eval_time: 4m }
      - alertname: RinggateAcceptFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: Connections cannot be accepted. Run ringgate doctor.
  - interval: 1m
    input_series:
      - { series: 'ringgate_commit_seconds_bucket{instance="a",le="1.0"}', values: 0+60x4 240x20 }
      - { series: 'ringgate_commit_seconds_bucket{instance="a",le="2.5"}', values: 0+60x25 }
      - { series: 'ringgate_commit_seconds_bucket{instance="a",le="+Inf"}', values: 0+60x25 }
    alert_rule_test:
      - { alertname: RinggateCommitsSlow, eval_time: 4m }
      - alertname: RinggateCommitsSlow
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: One commit in a hundred takes over a second.
  - interval: 1m
    input_series:
      - { series: 'ringgate_loop_lag_seconds_bucket{instance="a",le="0.1"}', values: 0+60x4 240x20 }
      - { series: 'ringgate_loop_lag_seconds_bucket{instance="a",le="0.25"}', values: 0+60x25 }
      - { series: 'ringgate_loop_lag_seconds_bucket{instance="a",le="+Inf"}', values: 0+60x25 }
    alert_rule_test:
      - { alertname: RinggateShardsLagging, eval_time: 4m }
      - alertname: RinggateShardsLagging
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: Shards keep their sockets waiting for over 100 ms.
  - interval: 1m
    input_series:
      - { series: 'ringgate_expiry_lag_seconds{instance="a"}', values: 1x4 4000x20 }
    alert_rule_test:
      - { alertname: RinggateExpiryBehind, eval_time: 4m }
      - alertname: RinggateExpiryBehind
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: Deleting expired rows is over an hour behind, so the database grows.
  - interval: 1m
    input_series:
      - { series: 'ringgate_peers{instance="a",server="mysql"}', values: 2x25 }
      - { series: 'ringgate_peers{instance="a",server="redis"}', values: 2x4 0x20 }
    alert_rule_test:
      - { alertname: RinggateRedisSplit, eval_time: 4m }
      - alertname: RinggateRedisSplit
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: Redis does not join this gateway to all the others. Messages are a second late, and signals are lost.
  - interval: 1m
    input_series:
      - { series: 'ringgate_etcd_up{instance="a"}', values: 1x4 0x20 }
      - { series: 'ringgate_etcd_up{instance="never"}', values: 0x25 }
      - { series: 'ringgate_etcd_up{job="without-etcd"}', values: 0x25 }
    alert_rule_test:
      - { alertname: RinggateEtcdLost, eval_time: 4m }
      - alertname: RinggateEtcdLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: The gateway cannot report to etcd, and may be missing from the list.
          - exp_labels: { instance: never, severity: ticket }
            exp_annotations:
              summary: The gateway cannot report to etcd, and may be missing from the list.
  - interval: 1m
    input_series:
      - { series: 'ringgate_tls_files_refused{instance="a"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: RinggateCertificateRefused, eval_time: 4m }
      - alertname: RinggateCertificateRefused
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: The files of tls.cert and tls.key make no pair, so an earlier certificate is served.
  - interval: 1m
    input_series:
      - { series: 'ringgate_jwks_failures_total{instance="a"}', values: 0x4 1+1x20 }
    alert_rule_test:
      - { alertname: RinggateKeysStale, eval_time: 4m }
      - alertname: RinggateKeysStale
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: The identity provider's keys cannot be fetched.
  - interval: 1m
    input_series:
      - { series: 'ringgate_tasks_dead_total{instance="a"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: RinggateTasksDying, eval_time: 4m }
      - alertname: RinggateTasksDying
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: Tasks have run out of attempts. /v1/tasks?state=dead lists them.
  - interval: 1m
    input_series:
      - { series: 'ringgate_transactions_abandoned_total{instance="a"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: RinggateTransactionsAbandoned, eval_time: 4m }
      - alertname: RinggateTransactionsAbandoned
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: Transactions were rolled back because no check brought a verdict. The log names them.
  - interval: 1m
    input_series:
      - { series: 'ringgate_oldest_undecided_transaction_seconds{job="ringgate",instance="a"}', values: 0+60x25 0x5 }
      - { series: 'ringgate_oldest_undecided_transaction_seconds{job="ringgate",instance="b"}', values: 0+60x25 0x5 }
    alert_rule_test:
      - { alertname: RinggateTransactionUndecided, eval_time: 10m }
      - alertname: RinggateTransactionUndecided
        eval_time: 22m
        exp_alerts:
          - exp_labels: { job: ringgate, severity: page }
            exp_annotations:
              summary: A transaction has had no verdict for 22m 0s. /v1/transactions?state=prepared says why.
      - { alertname: RinggateTransactionUndecided, eval_time: 27m }
  - interval: 1m
    input_series:
      - { series: 'ringgate_events_stalled_seconds{instance="a"}', values: 0+60x25 }
    alert_rule_test:
      - { alertname: RinggateEventsStalled, eval_time: 10m }
      - alertname: RinggateEventsStalled
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: hooks.events has taken no batch for over ten minutes, so events pile up. The log says why.
