apiVersion: apps/v1
kind: Deployment
metadata:
  name: collector
spec:
  template:
    spec:
      containers:
        - name: collector
          args:
            - --config=/etc/collector/collector.yaml
            - --config=/etc/collector/load-balancing.yaml
