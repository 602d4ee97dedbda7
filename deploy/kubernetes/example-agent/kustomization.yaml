# What an agent's own Deployment needs. Its namespace needs a copy of the Secret's LOOPFUSE_SECRET.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agent.yaml
