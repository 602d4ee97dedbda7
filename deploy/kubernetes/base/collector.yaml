apiVersion: apps/v1
kind: Deployment
metadata:
  name: collector
spec:
  # With more, a processor's series can be on two Collectors at once, and be summed twice.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: collector}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.166.0
          args: [--config=/etc/collector/collector.yaml]
          env:
            - name: COLLECTOR_HOST
              value: 0.0.0.0
            - name: LOOPFUSE_RECEIVER_TOKEN
              valueFrom:
                secretKeyRef: {name: loopfuse, key: LOOPFUSE_RECEIVER_TOKEN, optional: true}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: own-metrics, containerPort: 8888}
            - {name: metrics, containerPort: 8889}
            - {name: health, containerPort: 13133}
          readinessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 3
          livenessProbe:
            httpGet: {path: /, port: health}
            initialDelaySeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/collector, readOnly: true}
      volumes:
        - name: config
          configMap: {name: collector}
---
apiVersion: v1
kind: Service
metadata:
  name: collector
spec:
  selector: {app.kubernetes.io/name: collector}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
    - {name: own-metrics, port: 8888, targetPort: own-metrics}
    - {name: metrics, port: 8889, targetPort: metrics}
