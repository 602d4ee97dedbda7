# Headless: its name resolves to each ready processor, which is how the Collector finds them.
apiVersion: v1
kind: Service
metadata:
  name: loopfuse-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: loopfuse}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: loopfuse
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: loopfuse}
