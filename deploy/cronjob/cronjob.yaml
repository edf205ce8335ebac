apiVersion: batch/v1
kind: CronJob
metadata:
  name: driftrounds
spec:
  schedule: "0 6 * * *"  # After the nightly export.
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1  # A second failure in a row opens an incident.
      activeDeadlineSeconds: 72000  # A job that hangs must not hold up the next.
      template:
        spec:
          restartPolicy: Never
          # Give this label to one node only: a file left on another would go on reporting its old state.
          nodeSelector: {driftrounds/metrics: "true"}
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: driftrounds
              image: driftrounds
              args: [audit, /etc/driftrounds/driftrounds.toml, --metrics-file, /textfile/driftrounds.prom]
              env:
                - {name: DRIFTROUNDS_STORE_URL_FILE, value: /run/secrets/driftrounds/store_url}
                - {name: DRIFTROUNDS_ALERT_URLS_FILE, value: /run/secrets/driftrounds/alert_urls}
                - {name: WAREHOUSE_URL_FILE, value: /run/secrets/driftrounds/warehouse_url}
              resources:
                requests: {cpu: 500m, memory: 1Gi}
                limits: {memory: 6Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /etc/driftrounds, readOnly: true}
                - {name: secrets, mountPath: /run/secrets/driftrounds, readOnly: true}
                - {name: scratch, mountPath: /tmp}
                - {name: textfile, mountPath: /textfile}
          volumes:
            - {name: config, configMap: {name: driftrounds}}
            - {name: secrets, secret: {secretName: driftrounds, defaultMode: 0440}}
            - {name: scratch, emptyDir: {}}
            # node_exporter's --collector.textfile.directory. User 10001 must be able to write to it.
            - {name: textfile, hostPath: {path: /var/lib/node_exporter/textfile_collector, type: Directory}}
