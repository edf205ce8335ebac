apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftrounds
spec:
  replicas: 2  # They share a PostgreSQL store, which gives each audit to one of them.
  template:
    spec:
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
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: DRIFTROUNDS_STORE_URL_FILE, value: /run/secrets/driftrounds/store_url}
            - {name: DRIFTROUNDS_OPERATORS_FILE, value: /run/secrets/driftrounds/operators}
            - {name: DRIFTROUNDS_VIEWERS_FILE, value: /run/secrets/driftrounds/viewers}
            - {name: DRIFTROUNDS_ALERT_URLS_FILE, value: /run/secrets/driftrounds/alert_urls}
            - {name: WAREHOUSE_URL_FILE, value: /run/secrets/driftrounds/warehouse_url}
            - {name: DRIFTROUNDS_ALLOWED_HOSTS, value: driftrounds}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 30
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
      volumes:
        - {name: config, configMap: {name: driftrounds}}
        - {name: secrets, secret: {secretName: driftrounds, defaultMode: 0440}}
        - {name: scratch, emptyDir: {}}
