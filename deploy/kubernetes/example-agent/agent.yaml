apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: my-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: my-agent}
    spec:
      containers:
        - name: agent
          image: my-agent
          command: [opentelemetry-instrument, python, app.py]
          env:
            - name: OTEL_SERVICE_NAME
              value: my-agent
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://collector.loopfuse:4317
            - name: LOOPFUSE_SECRET
              valueFrom:
                secretKeyRef: {name: loopfuse, key: LOOPFUSE_SECRET}
            # With no port, each worker process takes a free one and names it on its spans.
            - name: LOOPFUSE_KILL_SWITCH
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
