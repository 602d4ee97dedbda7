apiVersion: v1
kind: Namespace
metadata:
  name: loopfuse
  labels:
    pod-security.kubernetes.io/enforce: restricted
