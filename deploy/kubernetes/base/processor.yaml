apiVersion: apps/v1
kind: Deployment
metadata:
  name: loopfuse
spec:
  replicas: 1
  strategy:
    type: Recreate # One SQLite file has one writer.
  selector:
    matchLabels: {app.kubernetes.io/name: loopfuse}
  template:
    metadata:
      labels: {app.kubernetes.io/name: loopfuse}
    spec:
      automountServiceAccountToken: false
      # The Service's own variables would be named LOOPFUSE_*, like the settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: processor
          image: loopfuse
          args: [serve, --listen, "0.0.0.0:4317", --http, "0.0.0.0:4319"]
          envFrom:
            - configMapRef: {name: loopfuse-settings}
            - secretRef: {name: loopfuse}
          env:
            - name: LOOPFUSE_SECRET
              valueFrom:
                secretKeyRef: {name: loopfuse, key: LOOPFUSE_SECRET}
            - name: LOOPFUSE_POLICY
              value: /etc/loopfuse/policy.toml
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: service.instance.id=$(POD_NAME)
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://collector:4317
            - name: OTEL_METRIC_EXPORT_INTERVAL
              value: "15000"
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: http, containerPort: 4319}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/loopfuse}
            - {name: policy, mountPath: /etc/loopfuse, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: loopfuse}
        - name: policy
          configMap: {name: loopfuse-policy}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: loopfuse
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: loopfuse
spec:
  selector: {app.kubernetes.io/name: loopfuse}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: http, port: 4319, targetPort: http}
