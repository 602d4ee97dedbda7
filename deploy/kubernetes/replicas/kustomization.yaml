# Two processors behind the Collector's load_balancing exporter, on your PostgreSQL.
# Add LOOPFUSE_STORE=postgresql://user:password@host/loopfuse to the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loopfuse

resources:
  - ../base
  - replicas.yaml

patches:
  - path: processor.yaml
  - path: collector.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: loopfuse}
