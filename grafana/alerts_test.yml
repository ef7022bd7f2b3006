# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

# Each series has one sample a minute.
evaluation_interval: 1m

tests:
  - name: TollgateDown fires for a target that stays down
    interval: 1m
    input_series:
      - series: up{job="tollgate", instance="a:9464"}
        values: 0x5
    alert_rule_test:
      - alertname: TollgateDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: tollgate, instance: "a:9464"}
            exp_annotations:
              summary: Prometheus cannot scrape a:9464.
              remedy: >-
                Read the error on Prometheus's Targets page. Start the process, or correct the
                address or the token of the scrape.

  - name: TollgateDown is quiet for a short restart, and another job that is down
    interval: 1m
    input_series:
      - series: up{job="tollgate", instance="a:9464"}
        values: 1 1 0 0 1
      - series: up{job="node", instance="a:9100"}
        values: 0x5
    alert_rule_test:
      - alertname: TollgateDown
        eval_time: 3m
        exp_alerts: []

  - name: TollgateServerDown fires for trouble that lasts, and not for a moment of it
    interval: 1m
    input_series:
      - series: tollgate_trouble{pool="orders", kind="down"}
        values: 0 1 1 1
      - series: tollgate_trouble{pool="cache", kind="down"}
        values: 0 1 0 1
    alert_rule_test:
      - alertname: TollgateServerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pool: orders}
            exp_annotations:
              summary: The server of orders is down.
              remedy: >-
                The log has the cause. Restore the server, or point the resource at another. The
                pool finds out by itself when it is back.

  - name: TollgateServerHung fires for trouble that lasts, and not for a moment of it
    interval: 1m
    input_series:
      - series: tollgate_trouble{pool="orders", kind="hung"}
        values: 0 1 1 1
      - series: tollgate_trouble{pool="cache", kind="hung"}
        values: 0 1 0 1
    alert_rule_test:
      - alertname: TollgateServerHung
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pool: orders}
            exp_annotations:
              summary: The server of orders gives no answer.
              remedy: >-
                Connects and pings time out. See whether the server is stalled or overloaded, or the
                network drops its packets.

  - name: TollgateConnectsRejected fires for trouble that lasts, and not for a moment of it
    interval: 1m
    input_series:
      - series: tollgate_trouble{pool="orders", kind="rejected"}
        values: 0 1 1 1
      - series: tollgate_trouble{pool="cache", kind="rejected"}
        values: 0 1 0 1
    alert_rule_test:
      - alertname: TollgateConnectsRejected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pool: orders}
            exp_annotations:
              summary: orders cannot log in to its server.
              remedy: >-
                Look for "cannot connect" in the log. Correct the password, the certificate, the URL or
                on_connect, or make room if the server has reached its limit of connections.

  - name: TollgatePoolExhausted fires for trouble that lasts, and not for a moment of it
    interval: 1m
    input_series:
      - series: tollgate_trouble{pool="orders", kind="exhausted"}
        values: 0 1 1 1
      - series: tollgate_trouble{pool="cache", kind="exhausted"}
        values: 0 1 0 1
    alert_rule_test:
      - alertname: TollgatePoolExhausted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pool: orders}
            exp_annotations:
              summary: Every connection of orders is taken, and its callers get none.
              remedy: >-
                tollgate_connections_held and the log name the holders. End or shorten their leases,
                or raise max or the budget if the server has room.

  - name: TollgateRequestsFailing fires for many failures, unless they are few or have another cause
    interval: 15s
    input_series:
      - series: tollgate_requests_total{pool="orders", op="get", result="error"}
        values: 0+5x20
      - series: tollgate_requests_total{pool="orders", op="put", result="ok"}
        values: 0+20x20
      - series: tollgate_requests_total{pool="busy", op="get", result="error"}
        values: 0+5x20
      - series: tollgate_requests_total{pool="busy", op="get", result="ok"}
        values: 0+100x20
      - series: tollgate_requests_total{pool="quiet", op="get", result="error"}
        values: 0x4 1x3 2x3 3x8
      - series: tollgate_requests_total{pool="dead", op="get", result="error"}
        values: 0+5x20
      - series: tollgate_transactions_total{pool="dead", result="error"}
        values: 0+5x20
      - series: tollgate_transactions_total{pool="leased", result="error"}
        values: 0+5x20
      - series: tollgate_transactions_total{pool="busy", result="error"}
        values: 0+5x20
      - series: tollgate_transactions_total{pool="busy", result="ok"}
        values: 0+100x20
      - series: tollgate_trouble{pool="dead", kind="down"}
        values: 1x20
    alert_rule_test:
      - alertname: TollgateRequestsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pool: leased}
            exp_annotations:
              summary: Over a tenth of the requests of leased fail.
              remedy: >-
                The server answers, so the callers' errors and its own log have the cause, such as a
                missing table or right.
          - exp_labels: {severity: critical, pool: orders}
            exp_annotations:
              summary: Over a tenth of the requests of orders fail.
              remedy: >-
                The server answers, so the callers' errors and its own log have the cause, such as a
                missing table or right.

  - name: TollgateConnectsFailing fires for lasting failures beside connections that work
    interval: 1m
    input_series:
      - series: tollgate_connect_errors_total{pool="orders"}
        values: 0+4x20
      - series: tollgate_trouble{pool="orders", kind="down"}
        values: 0x20
    alert_rule_test:
      - alertname: TollgateConnectsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: Connects of orders keep failing.
              remedy: >-
                Look for "cannot connect" in the log. Lower max if the server has reached its own
                limit of connections.

  - name: TollgateConnectsFailing is quiet for one burst of failures, and for a server that is down
    interval: 1m
    input_series:
      - series: tollgate_connect_errors_total{pool="orders"}
        values: 0x11 9x8
      - series: tollgate_trouble{pool="orders", kind="down"}
        values: 0x20
      - series: tollgate_connect_errors_total{pool="cache"}
        values: 0+4x20
      - series: tollgate_trouble{pool="cache", kind="down"}
        values: 1x20
    alert_rule_test:
      - alertname: TollgateConnectsFailing
        eval_time: 15m
        exp_alerts: []

  - name: TollgateCallersRefused fires for a pool that serves nobody
    interval: 1m
    input_series:
      - series: tollgate_refused_total{pool="orders", reason="timeout"}
        values: 0+5x10
      - series: tollgate_refused_total{pool="orders", reason="shed"}
        values: 0+5x10
      - series: tollgate_leases_total{pool="orders"}
        values: 7x10
    alert_rule_test:
      - alertname: TollgateCallersRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, pool: orders}
            exp_annotations:
              summary: Over 1% of the callers of orders time out or are turned away.
              remedy: >-
                A timeout's message names the longest holders and what blocked it. Shorten those
                leases, or raise the limit that it names if the server has room.

  - name: TollgateCallersRefused is quiet for rare timeouts, and for try_lease on a full pool
    interval: 1m
    input_series:
      - series: tollgate_refused_total{pool="orders", reason="timeout"}
        values: 0+5x10
      - series: tollgate_refused_total{pool="orders", reason="busy"}
        values: 0+300x10
      - series: tollgate_leases_total{pool="orders"}
        values: 0+1000x10
    alert_rule_test:
      - alertname: TollgateCallersRefused
        eval_time: 10m
        exp_alerts: []

  - name: TollgateCallersWaiting fires for two slow callers in a hundred
    interval: 1m
    input_series:
      - series: tollgate_wait_seconds_bucket{pool="orders", le="1"}
        values: 0+980x30
      - series: tollgate_wait_seconds_bucket{pool="orders", le="2.5"}
        values: 0+1000x30
      - series: tollgate_wait_seconds_bucket{pool="orders", le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - alertname: TollgateCallersWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: Over 1% of the callers of orders wait more than a second.
              remedy: >-
                If the time held has grown, find the slow requests. Otherwise raise max or the
                budget, whichever is full, or raise min if connects are slow.

  - name: TollgateCallersWaiting is quiet for one slow caller in two hundred
    interval: 1m
    input_series:
      - series: tollgate_wait_seconds_bucket{pool="orders", le="1"}
        values: 0+995x30
      - series: tollgate_wait_seconds_bucket{pool="orders", le="2.5"}
        values: 0+1000x30
      - series: tollgate_wait_seconds_bucket{pool="orders", le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - alertname: TollgateCallersWaiting
        eval_time: 15m
        exp_alerts: []

  - name: TollgateLowReuse fires for a pool that connects for most leases
    interval: 1m
    input_series:
      - series: tollgate_connections_opened_total{pool="orders"}
        values: 0+400x20
      - series: tollgate_connections_closed_total{pool="orders", reason="unpooled"}
        values: 0x20
      - series: tollgate_leases_total{pool="orders"}
        values: 0+600x20
    alert_rule_test:
      - alertname: TollgateLowReuse
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: Most leases of orders need a new connection.
              remedy: >-
                See why connections close. For idle or lifetime raise idle_timeout or max_lifetime,
                for budget raise the budget, and for discarded look at the holders.

  - name: TollgateLowReuse is quiet for pools that are unpooled, rarely used or reused
    interval: 1m
    input_series:
      - series: tollgate_connections_opened_total{pool="orders"}
        values: 0+600x20
      - series: tollgate_connections_closed_total{pool="orders", reason="unpooled"}
        values: 0+600x20
      - series: tollgate_leases_total{pool="orders"}
        values: 0+600x20
      - series: tollgate_connections_opened_total{pool="reports"}
        values: 0+2x20
      - series: tollgate_connections_closed_total{pool="reports", reason="unpooled"}
        values: 0+0x20
      - series: tollgate_leases_total{pool="reports"}
        values: 0+2x20
      - series: tollgate_connections_opened_total{pool="cache"}
        values: 0+120x20
      - series: tollgate_connections_closed_total{pool="cache", reason="unpooled"}
        values: 0+0x20
      - series: tollgate_leases_total{pool="cache"}
        values: 0+6000x20
    alert_rule_test:
      - alertname: TollgateLowReuse
        eval_time: 20m
        exp_alerts: []

  - name: TollgateConnectionsBreaking fires for faults that add up
    interval: 1m
    input_series:
      - series: tollgate_connections_closed_total{pool="orders", reason="broken"}
        values: 0+4x20
      - series: tollgate_connections_closed_total{pool="orders", reason="ping_failed"}
        values: 0+4x20
    alert_rule_test:
      - alertname: TollgateConnectionsBreaking
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: More than six connections of orders break each minute.
              remedy: >-
                The "closed" lines in the log have the errors. If a server or a firewall cuts
                connections, set ping_every or max_lifetime below its limit.

  - name: TollgateConnectionsBreaking is quiet for planned closes and a rare fault
    interval: 1m
    input_series:
      - series: tollgate_connections_closed_total{pool="orders", reason="broken"}
        values: 0+1x20
      - series: tollgate_connections_closed_total{pool="orders", reason="lifetime"}
        values: 0+60x20
    alert_rule_test:
      - alertname: TollgateConnectionsBreaking
        eval_time: 20m
        exp_alerts: []

  - name: TollgateBudgetExhausted fires for pools that keep waiting
    interval: 1m
    input_series:
      - series: tollgate_budget_waiting_pools{budget="main"}
        values: 2x15
    alert_rule_test:
      - alertname: TollgateBudgetExhausted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, budget: main}
            exp_annotations:
              summary: Pools keep waiting for the budget main.
              remedy: >-
                See who holds the budget. Lower that pool's max or min, or raise the budget if the
                server has room.

  - name: The fleet's alerts each fire for their own instance, and not for a short outage
    interval: 1m
    input_series:
      - series: tollgate_fleet_connected{budget="main", instance="cut"}
        values: 0x10
      - series: tollgate_share_connections{budget="main", instance="cut"}
        values: 0x10
      - series: tollgate_fleet_connected{budget="main", instance="late"}
        values: 1x10
      - series: tollgate_share_connections{budget="main", instance="late"}
        values: 0x10
      - series: tollgate_fleet_connected{budget="main", instance="well"}
        values: 1x9 0
      - series: tollgate_share_connections{budget="main", instance="well"}
        values: 3x10
      - series: tollgate_fleet_claimed{budget="main", state="silent"}
        values: 11x10
      - series: tollgate_fleet_connections_max{budget="main"}
        values: 40x10
      - series: tollgate_fleet_claimed{budget="other", state="silent"}
        values: 10x10
      - series: tollgate_fleet_claimed{budget="other", state="live"}
        values: 30x10
      - series: tollgate_fleet_connections_max{budget="other"}
        values: 40x10
    alert_rule_test:
      - alertname: TollgateFleetOutOfTouch
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, budget: main, instance: cut}
            exp_annotations:
              summary: cut has lost etcd, so main is at its floor.
              remedy: >-
                The log has each member's error. Restore etcd before floor_ttl ends, when the broker
                loses its floor too.
      - alertname: TollgateNoShare
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, budget: main, instance: late}
            exp_annotations:
              summary: late gets nothing of the budget main.
              remedy: >-
                The log or the console has the cause. Raise max, lower floor, or delete the floors
                of dead brokers.
      - alertname: TollgateSilentFloors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, budget: main}
            exp_annotations:
              summary: Brokers that are dead or cut off take over a quarter of main.
              remedy: >-
                Find out why they end without a shutdown. With id_env, a broker that restarts frees
                the floor that it left.

  - name: TollgateBudgetExhausted is quiet for waits that end
    interval: 1m
    input_series:
      - series: tollgate_budget_waiting_pools{budget="main"}
        values: 2x7 0 2x7
    alert_rule_test:
      - alertname: TollgateBudgetExhausted
        eval_time: 15m
        exp_alerts: []

  - name: TollgateActorsRestarting fires for three crashes
    interval: 1m
    input_series:
      - series: tollgate_actor_restarts_total{pool="orders", actor="connection"}
        values: 0x4 1 2x5
      - series: tollgate_actor_restarts_total{pool="orders", actor="pool"}
        values: 0x7 1x3
    alert_rule_test:
      - alertname: TollgateActorsRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: Actors of orders crashed three times or more in ten minutes.
              remedy: >-
                The "crashed; restarting" lines in the log have the cause. Fix the adapter or the
                hook that panics, or report it if it is Tollgate's own.

  - name: TollgateActorsRestarting is quiet for two crashes
    interval: 1m
    input_series:
      - series: tollgate_actor_restarts_total{pool="orders", actor="connection"}
        values: 0x4 1 2x5
    alert_rule_test:
      - alertname: TollgateActorsRestarting
        eval_time: 10m
        exp_alerts: []

  - name: TollgateLeaseLeaked fires for a new leak
    interval: 1m
    input_series:
      - series: tollgate_leaks_total{pool="orders"}
        values: 0 0 1 1
    alert_rule_test:
      - alertname: TollgateLeaseLeaked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: A lease of orders was held for longer than leak_after.
              remedy: >-
                The line "a lease may have leaked" in the log has the call site. Return the lease
                sooner there, or raise leak_after.

  - name: TollgateLeaseLeaked is quiet for an old leak
    interval: 1m
    input_series:
      - series: tollgate_leaks_total{pool="orders"}
        values: 0 1x15
    alert_rule_test:
      - alertname: TollgateLeaseLeaked
        eval_time: 15m
        exp_alerts: []

  - name: TollgatePoolSuspended fires for a pool that nobody resumed
    interval: 1m
    input_series:
      - series: tollgate_suspended{pool="orders"}
        values: 1x20
    alert_rule_test:
      - alertname: TollgatePoolSuspended
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pool: orders}
            exp_annotations:
              summary: orders is still suspended, so its callers only queue.
              remedy: >-
                Resume it if the work for which it was suspended is over.

  - name: TollgatePoolSuspended is quiet for ten minutes of maintenance
    interval: 1m
    input_series:
      - series: tollgate_suspended{pool="orders"}
        values: 0x9 1x10
    alert_rule_test:
      - alertname: TollgatePoolSuspended
        eval_time: 20m
        exp_alerts: []

  - name: TollgateResourceNotStarting fires for a resource that stays starting
    interval: 1m
    input_series:
      - series: tollgate_resources{instance="a:9464", state="starting"}
        values: 1x15
    alert_rule_test:
      - alertname: TollgateResourceNotStarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a:9464", state: starting}
            exp_annotations:
              summary: An enabled resource of a:9464 has not started.
              remedy: >-
                GET /v1/resources gives the cause for each one that is starting. Restore its server,
                correct its settings or disable it.

  - name: TollgateResourceNotStarting is quiet for a recent start, and for disabled resources
    interval: 1m
    input_series:
      - series: tollgate_resources{instance="a:9464", state="starting"}
        values: 0x14 1
      - series: tollgate_resources{instance="a:9464", state="disabled"}
        values: 3x15
    alert_rule_test:
      - alertname: TollgateResourceNotStarting
        eval_time: 15m
        exp_alerts: []

  - name: TollgateReloadFailed fires for a file that stays faulty
    interval: 1m
    input_series:
      - series: tollgate_reload_failed{instance="a:9464"}
        values: 0 1x10
    alert_rule_test:
      - alertname: TollgateReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:9464"}
            exp_annotations:
              summary: The latest reload of the settings of a:9464 failed.
              remedy: >-
                The log has the fault. Correct the file and send SIGHUP again, before a restart
                meets the same fault.

  - name: TollgateReloadFailed is quiet for a fault that was corrected
    interval: 1m
    input_series:
      - series: tollgate_reload_failed{instance="a:9464"}
        values: 0 1 1 0x7
    alert_rule_test:
      - alertname: TollgateReloadFailed
        eval_time: 10m
        exp_alerts: []

  - name: TollgateScopesNearLimit fires for 1,700 open scopes
    interval: 1m
    input_series:
      - series: tollgate_api_scopes{instance="a:9464"}
        values: 1700x10
    alert_rule_test:
      - alertname: TollgateScopesNearLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:9464"}
            exp_annotations:
              summary: Over 80% of the 2,000 scopes that a:9464 allows are open.
              remedy: >-
                Find the clients that neither commit nor roll back, and have them end their scopes
                or ask for a shorter timeout.

  - name: TollgateScopesNearLimit is quiet for 1,500 open scopes
    interval: 1m
    input_series:
      - series: tollgate_api_scopes{instance="a:9464"}
        values: 1500x10
    alert_rule_test:
      - alertname: TollgateScopesNearLimit
        eval_time: 10m
        exp_alerts: []

  - name: TollgateFlowStopped fires when that is so
    interval: 1m
    input_series:
      - series: tollgate_flow_state{flow="import", state="failed"}
        values: 1x20
    alert_rule_test:
      - alertname: TollgateFlowStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, flow: import, state: failed}
            exp_annotations:
              summary: An error has stopped the flow import.
              remedy: The console and the log have the cause. Mend it and restart the flow.

  - name: TollgateFlowStopped is quiet when that was brief or long ago
    interval: 1m
    input_series:
      - series: tollgate_flow_state{flow="import", state="failed"}
        values: 0 1 0x18
    alert_rule_test:
      - alertname: TollgateFlowStopped
        eval_time: 20m
        exp_alerts: []

  - name: TollgateFlowWaiting fires when that is so
    interval: 1m
    input_series:
      - series: tollgate_flow_state{flow="import", state="waiting"}
        values: 1x20
    alert_rule_test:
      - alertname: TollgateFlowWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, flow: import, state: waiting}
            exp_annotations:
              summary: The flow import is waiting out a long outage.
              remedy: The console and the log name the resource. The flow goes on once that is back.

  - name: TollgateFlowWaiting is quiet when that was brief or long ago
    interval: 1m
    input_series:
      - series: tollgate_flow_state{flow="import", state="waiting"}
        values: 0x14 1x5
    alert_rule_test:
      - alertname: TollgateFlowWaiting
        eval_time: 20m
        exp_alerts: []

  - name: TollgateFlowRecordsFailing fires when that is so
    interval: 1m
    input_series:
      - series: tollgate_flow_records_total{flow="import", result="failed"}
        values: 0x15 1x4
    alert_rule_test:
      - alertname: TollgateFlowRecordsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, flow: import, result: failed}
            exp_annotations:
              summary: Records of the flow import have failed.
              remedy: The console has the reasons. Mend them, and press Replay there.

  - name: TollgateFlowRecordsFailing is quiet when that was brief or long ago
    interval: 1m
    input_series:
      - series: tollgate_flow_records_total{flow="import", result="failed"}
        values: 0 1x19
    alert_rule_test:
      - alertname: TollgateFlowRecordsFailing
        eval_time: 20m
        exp_alerts: []
