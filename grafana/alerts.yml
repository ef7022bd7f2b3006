# Every alert keeps `job` and `instance`, since each process has pools and budgets of its own.
groups:
  - name: tollgate
    rules:
      - alert: TollgateDown
        expr: up{job="tollgate"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
          remedy: >-
            Read the error on Prometheus's Targets page. Start the process, or correct the address
            or the token of the scrape.

      # A pool has one kind of trouble at a time, and keeps it until it has seen it end.
      - alert: TollgateServerDown
        expr: max without (kind) (tollgate_trouble{kind="down"}) > 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "The server of {{ $labels.pool }} is down."
          remedy: >-
            The log has the cause. Restore the server, or point the resource at another. The pool
            finds out by itself when it is back.

      - alert: TollgateServerHung
        expr: max without (kind) (tollgate_trouble{kind="hung"}) > 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "The server of {{ $labels.pool }} gives no answer."
          remedy: >-
            Connects and pings time out. See whether the server is stalled or overloaded, or the
            network drops its packets.

      - alert: TollgateConnectsRejected
        expr: max without (kind) (tollgate_trouble{kind="rejected"}) > 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pool }} cannot log in to its server."
          remedy: >-
            Look for "cannot connect" in the log. Correct the password, the certificate, the URL or
            on_connect, or make room if the server has reached its limit of connections.

      - alert: TollgatePoolExhausted
        expr: max without (kind) (tollgate_trouble{kind="exhausted"}) > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Every connection of {{ $labels.pool }} is taken, and its callers get none."
          remedy: >-
            tollgate_connections_held and the log name the holders. End or shorten their leases, or
            raise max or the budget if the server has room.

      # Three failures, so that one typo in a quiet pool pages nobody.
      - alert: TollgateRequestsFailing
        expr: |
          (
            sum without (op, result) (increase(tollgate_requests_total{result="error"}[1m]))
              > 0.1 * sum without (op, result) (increase(tollgate_requests_total[1m])) > 2.5
            or sum without (result) (increase(tollgate_transactions_total{result="error"}[1m]))
              > 0.1 * sum without (result) (increase(tollgate_transactions_total[1m])) > 2.5
          )
          unless max without (kind) (avg_over_time(tollgate_trouble[1m])) > 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Over a tenth of the requests of {{ $labels.pool }} fail."
          remedy: >-
            The server answers, so the callers' errors and its own log have the cause, such as a
            missing table or right.

      - alert: TollgateConnectsFailing
        expr: |
          rate(tollgate_connect_errors_total[5m]) > 0
          unless max without (kind) (avg_over_time(tollgate_trouble{kind!="exhausted"}[1m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Connects of {{ $labels.pool }} keep failing."
          remedy: >-
            Look for "cannot connect" in the log. Lower max if the server has reached its own limit
            of connections.

      - alert: TollgateCallersRefused
        expr: |
          sum without (reason) (rate(tollgate_refused_total{reason=~"timeout|overloaded|shed"}[2m]))
            > 0.01 * (
              rate(tollgate_leases_total[2m])
              + sum without (reason) (rate(tollgate_refused_total[2m]))
            )
          unless max without (kind) (avg_over_time(tollgate_trouble[1m])) > 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Over 1% of the callers of {{ $labels.pool }} time out or are turned away."
          remedy: >-
            A timeout's message names the longest holders and what blocked it. Shorten those leases,
            or raise the limit that it names if the server has room.

      - alert: TollgateCallersWaiting
        expr: histogram_quantile(0.99, rate(tollgate_wait_seconds_bucket[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the callers of {{ $labels.pool }} wait more than a second."
          remedy: >-
            If the time held has grown, find the slow requests. Otherwise raise max or the budget,
            whichever is full, or raise min if connects are slow.

      # A pool with pooling off connects for each lease on purpose, and one connect a second or
      # fewer costs little.
      - alert: TollgateLowReuse
        expr: |
          (
            rate(tollgate_connections_opened_total[5m])
            - ignoring (reason) rate(tollgate_connections_closed_total{reason="unpooled"}[5m])
          ) > 0.5 * rate(tollgate_leases_total[5m]) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Most leases of {{ $labels.pool }} need a new connection."
          remedy: >-
            See why connections close. For idle or lifetime raise idle_timeout or max_lifetime, for
            budget raise the budget, and for discarded look at the holders.

      - alert: TollgateConnectionsBreaking
        expr: |
          sum without (reason) (
            rate(tollgate_connections_closed_total{reason=~"broken|ping_failed|reset_failed"}[5m])
          ) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "More than six connections of {{ $labels.pool }} break each minute."
          remedy: >-
            The "closed" lines in the log have the errors. If a server or a firewall cuts
            connections, set ping_every or max_lifetime below its limit.

      # A budget that is full of idle connections harms nobody.
      - alert: TollgateBudgetExhausted
        expr: tollgate_budget_waiting_pools > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Pools keep waiting for the budget {{ $labels.budget }}."
          remedy: >-
            See who holds the budget. Lower that pool's max or min, or raise the budget if the
            server has room.

      - alert: TollgateFleetOutOfTouch
        expr: tollgate_fleet_connected == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has lost etcd, so {{ $labels.budget }} is at its floor."
          remedy: >-
            The log has each member's error. Restore etcd before floor_ttl ends, when the broker
            loses its floor too.

      - alert: TollgateNoShare
        expr: tollgate_share_connections == 0 and tollgate_fleet_connected > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} gets nothing of the budget {{ $labels.budget }}."
          remedy: >-
            The log or the console has the cause. Raise max, lower floor, or delete the floors of
            dead brokers.

      - alert: TollgateSilentFloors
        expr: |
          tollgate_fleet_claimed{state="silent"}
            > ignoring (state) 0.25 * tollgate_fleet_connections_max
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Brokers that are dead or cut off take over a quarter of {{ $labels.budget }}."
          remedy: >-
            Find out why they end without a shutdown. With id_env, a broker that restarts frees the
            floor that it left.

      - alert: TollgateActorsRestarting
        expr: sum without (actor) (increase(tollgate_actor_restarts_total[10m])) > 2.5
        labels:
          severity: warning
        annotations:
          summary: "Actors of {{ $labels.pool }} crashed three times or more in ten minutes."
          remedy: >-
            The "crashed; restarting" lines in the log have the cause. Fix the adapter or the hook
            that panics, or report it if it is Tollgate's own.

      - alert: TollgateLeaseLeaked
        expr: increase(tollgate_leaks_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A lease of {{ $labels.pool }} was held for longer than leak_after."
          remedy: >-
            The line "a lease may have leaked" in the log has the call site. Return the lease
            sooner there, or raise leak_after.

      - alert: TollgatePoolSuspended
        expr: tollgate_suspended > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pool }} is still suspended, so its callers only queue."
          remedy: Resume it if the work for which it was suspended is over.

  # Only `tollgate serve` has these metrics. For an embedder the rules stay quiet.
  - name: tollgate-serve
    rules:
      - alert: TollgateResourceNotStarting
        expr: tollgate_resources{state="starting"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "An enabled resource of {{ $labels.instance }} has not started."
          remedy: >-
            GET /v1/resources gives the cause for each one that is starting. Restore its server,
            correct its settings or disable it.

      - alert: TollgateReloadFailed
        expr: tollgate_reload_failed > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The latest reload of the settings of {{ $labels.instance }} failed."
          remedy: >-
            The log has the fault. Correct the file and send SIGHUP again, before a restart meets
            the same fault.

      - alert: TollgateScopesNearLimit
        expr: tollgate_api_scopes > 0.8 * 2000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over 80% of the 2,000 scopes that {{ $labels.instance }} allows are open."
          remedy: >-
            Find the clients that neither commit nor roll back, and have them end their scopes or
            ask for a shorter timeout.

      - alert: TollgateFlowStopped
        expr: tollgate_flow_state{state="failed"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "An error has stopped the flow {{ $labels.flow }}."
          remedy: The console and the log have the cause. Mend it and restart the flow.

      - alert: TollgateFlowWaiting
        expr: tollgate_flow_state{state="waiting"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The flow {{ $labels.flow }} is waiting out a long outage."
          remedy: The console and the log name the resource. The flow goes on once that is back.

      - alert: TollgateFlowRecordsFailing
        expr: increase(tollgate_flow_records_total{result="failed"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Records of the flow {{ $labels.flow }} have failed."
          remedy: The console has the reasons. Mend them, and press Replay there.
