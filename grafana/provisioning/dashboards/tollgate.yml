apiVersion: 1

providers:
  - name: tollgate
    type: file
    # The dashboard is generated, and the next build would undo an edit.
    allowUiUpdates: false
    options:
      path: /etc/grafana/dashboards
