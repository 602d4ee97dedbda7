apiVersion: apps/v1
kind: Deployment
metadata:
  name: loopfuse
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0}
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: loopfuse}
      containers:
        - name: processor
          env:
            - name: LOOPFUSE_STORE
              valueFrom:
                secretKeyRef: {name: loopfuse, key: LOOPFUSE_STORE}
      volumes:
        - name: state
          persistentVolumeClaim: null
          emptyDir: {}
