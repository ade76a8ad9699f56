# The worker decides which alerts a mesh has, so the first group only passes them on. Its rules drop the
# worker's labels and look back five minutes, so that an alert stays the same alert while a worker restarts
# or a mesh moves to another.
groups:
  - name: meshcast-mesh
    rules:
      - alert: MeshLinkMayOverload
        expr: max by (mesh, node_id, peer) (max_over_time(meshcast_alert_since_timestamp_seconds{kind="overload"}[5m]))
        labels: {severity: warning}
        annotations:
          summary: "The link between {{ $labels.node_id }} and {{ $labels.peer }} may overload."
          description: "In mesh {{ $labels.mesh }}, from {{ $value | humanizeTimestamp }}."

      - alert: MeshRouterSilent
        expr: max by (mesh, node_id) (max_over_time(meshcast_alert_since_timestamp_seconds{kind="silent"}[5m]))
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.node_id }}Router {{ . }}{{ else }}Every router{{ end }} has stopped reporting."
          description: "In mesh {{ $labels.mesh }}, since {{ $value | humanizeTimestamp }}."

      - alert: MeshTrafficUnusual
        expr: max by (mesh, node_id) (max_over_time(meshcast_alert_since_timestamp_seconds{kind="unusual"}[5m]))
        labels: {severity: info}
        annotations:
          summary: "The traffic of {{ $labels.node_id }} stays far outside its forecast."
          description: "In mesh {{ $labels.mesh }}, since {{ $value | humanizeTimestamp }}."

      - alert: MeshAlertsUnlisted
        expr: sum(meshcast_alerts_unlisted) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} more alerts are raised than the metrics may list."
          description: The dashboard lists them all. MESHCAST_METRICS_ALERTS sets the cap.

  - name: meshcast-data
    rules:
      - alert: MeshRecordsRefused
        expr: time() - max by (mesh, reason) (meshcast_last_refusal_timestamp_seconds) < 900
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Records keep being refused as {{ $labels.reason }}."
          description: The dashboard's data problems name the routers, and the dead letters each record.

      - alert: MeshClocksWrong
        expr: max by (mesh) (meshcast_wrong_clocks) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} routers of mesh {{ $labels.mesh }} have a wrong clock."
          description: The dashboard's data problems name them.

  - name: meshcast-workers
    rules:
      - alert: MeshcastWorkerDown
        expr: up{job="meshcast"} == 0 or absent(up{job="meshcast"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A Meshcast worker does not answer.
          description: Unless another worker has taken over, its meshes have no forecasts and no alerts.

      - alert: MeshcastWorkerUnhealthy
        expr: meshcast_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} is failing."
          description: Its /healthz names the cause.

      - alert: MeshcastFallingBehind
        expr: sum(meshcast_lag_messages) > 1000 and sum(meshcast_lag_messages) > sum(meshcast_lag_messages offset 10m)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} messages are waiting, and more come than the workers read."
          description: Start another worker, or give these more CPU.

      - alert: MeshcastModelNotInUse
        expr: max by (mesh) (meshcast_fallback) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Mesh {{ $labels.mesh }} is forecast by its last value."
          description: The model has failed, or has long been less accurate. The worker's log says which.

      - alert: MeshcastModelRefused
        expr: increase(meshcast_model_refusals_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} refused a new model file."
          description: It keeps the model that it has, but will not start on a damaged file.
