# For `promtool test rules`. A value is a minute, and a time without `exp_alerts` expects none.
rule_files: [../../docker/prometheus/rules.yml]

tests:
  - name: An overload stays one alert while its mesh moves to another worker, and then clears
    interval: 1m
    input_series:
      - series: 'meshcast_alert_since_timestamp_seconds{instance="one", mesh="m", kind="overload", node_id="a", peer="b"}'
        values: _ _ 1767225600x3 stale
      - series: 'meshcast_alert_since_timestamp_seconds{instance="two", mesh="m", kind="overload", node_id="a", peer="b"}'
        values: _x9 1767225600x3 stale
    alert_rule_test:
      - {alertname: MeshLinkMayOverload, eval_time: 1m}
      - {alertname: MeshLinkMayOverload, eval_time: 20m}
      - alertname: MeshLinkMayOverload
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, mesh: m, node_id: a, peer: b}
            exp_annotations:
              summary: The link between a and b may overload.
              description: In mesh m, from 2026-01-01 00:00:00 +0000 UTC.
      - alertname: MeshLinkMayOverload
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, mesh: m, node_id: a, peer: b}
            exp_annotations:
              summary: The link between a and b may overload.
              description: In mesh m, from 2026-01-01 00:00:00 +0000 UTC.

  - name: A silent router is named
    interval: 1m
    input_series:
      - series: 'meshcast_alert_since_timestamp_seconds{mesh="m", kind="silent", node_id="a"}'
        values: _ 1767225600x3
    alert_rule_test:
      - {alertname: MeshRouterSilent, eval_time: 0m}
      - alertname: MeshRouterSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, mesh: m, node_id: a}
            exp_annotations:
              summary: Router a has stopped reporting.
              description: In mesh m, since 2026-01-01 00:00:00 +0000 UTC.

  - name: A mesh that is all silent has one alert
    interval: 1m
    input_series:
      - series: 'meshcast_alert_since_timestamp_seconds{mesh="m", kind="silent"}'
        values: 1767225600x3
    alert_rule_test:
      - alertname: MeshRouterSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, mesh: m}
            exp_annotations:
              summary: Every router has stopped reporting.
              description: In mesh m, since 2026-01-01 00:00:00 +0000 UTC.

  - name: Unusual traffic
    interval: 1m
    input_series:
      - series: 'meshcast_alert_since_timestamp_seconds{mesh="m", kind="unusual", node_id="a"}'
        values: 1767225600x3
      - series: 'meshcast_alert_since_timestamp_seconds{mesh="m", kind="silent", node_id="b"}'
        values: 1767225600x3
    alert_rule_test:
      - {alertname: MeshTrafficUnusual, eval_time: 20m}
      - alertname: MeshTrafficUnusual
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, mesh: m, node_id: a}
            exp_annotations:
              summary: The traffic of a stays far outside its forecast.
              description: In mesh m, since 2026-01-01 00:00:00 +0000 UTC.

  - name: Alerts past the cap are not lost in silence
    interval: 1m
    input_series:
      - series: 'meshcast_alerts_unlisted'
        values: 0 0 7
    alert_rule_test:
      - {alertname: MeshAlertsUnlisted, eval_time: 1m}
      - alertname: MeshAlertsUnlisted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 7 more alerts are raised than the metrics may list.
              description: The dashboard lists them all. MESHCAST_METRICS_ALERTS sets the cap.

  - name: Refusals that go on raise an alert, and a single one does not
    interval: 1m
    input_series:
      - series: 'meshcast_last_refusal_timestamp_seconds{mesh="m", reason="bad_value"}'
        values: 0+60x60
      - series: 'meshcast_last_refusal_timestamp_seconds{mesh="n", reason="bad_value"}'
        values: 0x60
    alert_rule_test:
      - {alertname: MeshRecordsRefused, eval_time: 20m}
      - alertname: MeshRecordsRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, mesh: m, reason: bad_value}
            exp_annotations:
              summary: Records keep being refused as bad_value.
              description: The dashboard's data problems name the routers, and the dead letters each record.

  - name: Wrong clocks
    interval: 1m
    input_series:
      - series: 'meshcast_wrong_clocks{mesh="m"}'
        values: 2x60
      - series: 'meshcast_wrong_clocks{mesh="n"}'
        values: 0x60
    alert_rule_test:
      - {alertname: MeshClocksWrong, eval_time: 20m}
      - alertname: MeshClocksWrong
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, mesh: m}
            exp_annotations:
              summary: 2 routers of mesh m have a wrong clock.
              description: The dashboard's data problems name them.

  - name: A worker that is down, but not one that restarts
    interval: 1m
    input_series:
      - series: 'up{job="meshcast", instance="one"}'
        values: 1 0 0 1 0x10
    alert_rule_test:
      - {alertname: MeshcastWorkerDown, eval_time: 2m}
      - {alertname: MeshcastWorkerDown, eval_time: 6m}
      - alertname: MeshcastWorkerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: meshcast, instance: one}
            exp_annotations:
              summary: A Meshcast worker does not answer.
              description: Unless another worker has taken over, its meshes have no forecasts and no alerts.

  - name: No worker is scraped at all
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x10
    alert_rule_test:
      - alertname: MeshcastWorkerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: meshcast}
            exp_annotations:
              summary: A Meshcast worker does not answer.
              description: Unless another worker has taken over, its meshes have no forecasts and no alerts.

  - name: An unhealthy worker
    interval: 1m
    input_series:
      - series: 'meshcast_healthy{instance="one"}'
        values: 1x5 0x10
    alert_rule_test:
      - {alertname: MeshcastWorkerUnhealthy, eval_time: 8m}
      - alertname: MeshcastWorkerUnhealthy
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: one}
            exp_annotations:
              summary: Worker one is failing.
              description: Its /healthz names the cause.

  - name: A backlog that grows, but not one that is being worked off
    interval: 1m
    input_series:
      - series: 'meshcast_lag_messages'
        values: 90000-2000x40 10000+1000x60
    alert_rule_test:
      - {alertname: MeshcastFallingBehind, eval_time: 40m}
      - alertname: MeshcastFallingBehind
        eval_time: 81m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 50k messages are waiting, and more come than the workers read.
              description: Start another worker, or give these more CPU.

  - name: A lasting fallback
    interval: 1m
    input_series:
      - series: 'meshcast_fallback{mesh="m"}'
        values: 1x10 0 1x40
    alert_rule_test:
      - {alertname: MeshcastModelNotInUse, eval_time: 35m}
      - alertname: MeshcastModelNotInUse
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, mesh: m}
            exp_annotations:
              summary: Mesh m is forecast by its last value.
              description: The model has failed, or has long been less accurate. The worker's log says which.

  - name: A refused model
    interval: 1m
    input_series:
      - series: 'meshcast_model_refusals_total{instance="one"}'
        values: 0x5 1x90
    alert_rule_test:
      - {alertname: MeshcastModelRefused, eval_time: 4m}
      - {alertname: MeshcastModelRefused, eval_time: 80m}
      - alertname: MeshcastModelRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: one}
            exp_annotations:
              summary: Worker one refused a new model file.
              description: It keeps the model that it has, but will not start on a damaged file.
