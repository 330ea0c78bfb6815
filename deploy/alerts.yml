# Prometheus alert rules. They expect the gateways' admin ports to be scraped as the job "ringgate".
groups:
  - name: ringgate
    rules:
      - alert: RinggateDown
        expr: up{job="ringgate"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The gateway does not answer scrapes.
      - alert: RinggateStoreFailing
        expr: ringgate_ready == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Messages cannot be stored. /readyz says why.
      - alert: RinggateDiskFilling
        expr: predict_linear(ringgate_store_free_bytes[6h], 3 * 24 * 3600) < ringgate_store_min_free_bytes
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: At this pace the embedded store will refuse sends within three days, for lack of disk space.
      - alert: RinggateSendsRefused
        expr: rate(ringgate_refusals_total{code="UNAVAILABLE"}[5m]) > 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Sends are being refused, because the store or the hook cannot keep up.
      - alert: RinggateNearlyFull
        expr: ringgate_connections / ringgate_max_connections > 0.9
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Over nine tenths of max_connections are in use.
      - alert: RinggateAcceptFailing
        expr: rate(ringgate_accept_failures_total[5m]) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Connections cannot be accepted. Run ringgate doctor.
      - alert: RinggateCommitsSlow
        expr: histogram_quantile(0.99, rate(ringgate_commit_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: One commit in a hundred takes over a second.
      - alert: RinggateShardsLagging
        expr: histogram_quantile(0.99, rate(ringgate_loop_lag_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Shards keep their sockets waiting for over 100 ms.
      - alert: RinggateExpiryBehind
        expr: ringgate_expiry_lag_seconds > 3600
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Deleting expired rows is over an hour behind, so the database grows.
      - alert: RinggateRedisSplit
        expr: ringgate_peers{server="mysql"} > ignoring (server) ringgate_peers{server="redis"}
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Redis does not join this gateway to all the others. Messages are a second late, and signals are lost.
      - alert: RinggateEtcdLost
        # A job in which no gateway has reached etcd for a week is taken to have none.
        expr: ringgate_etcd_up == 0 and on (job) max by (job) (max_over_time(ringgate_etcd_up[1w])) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The gateway cannot report to etcd, and may be missing from the list.
      - alert: RinggateCertificateRefused
        expr: ringgate_tls_files_refused == 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The files of tls.cert and tls.key make no pair, so an earlier certificate is served.
      - alert: RinggateKeysStale
        expr: rate(ringgate_jwks_failures_total[5m]) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The identity provider's keys cannot be fetched.
      - alert: RinggateTasksDying
        expr: increase(ringgate_tasks_dead_total[1h]) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: Tasks have run out of attempts. /v1/tasks?state=dead lists them.
      - alert: RinggateTransactionUndecided
        # Every gateway of a fleet reports the same transaction. One whose checks are answered ends within 8 minutes.
        expr: max by (job) (ringgate_oldest_undecided_transaction_seconds) > 600
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A transaction has had no verdict for {{ $value | humanizeDuration }}. /v1/transactions?state=prepared says why.
      - alert: RinggateEventsStalled
        expr: ringgate_events_stalled_seconds > 600
        for: 1m
        labels: { severity: page }
        annotations:
          summary: hooks.events has taken no batch for over ten minutes, so events pile up. The log says why.
      - alert: RinggateTransactionsAbandoned
        expr: increase(ringgate_transactions_abandoned_total[1h]) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: Transactions were rolled back because no check brought a verdict. The log names them.
