# Empty on purpose, so that no cluster runs on a published secret. The processor waits until it
# has LOOPFUSE_SECRET, and applying this again does not clear it:
#
#   kubectl -n loopfuse patch secret loopfuse \
#     -p "{\"stringData\": {\"LOOPFUSE_SECRET\": \"$(openssl rand -hex 32)\"}}"
#
# Any other key, such as LOOPFUSE_WEBHOOK, becomes a setting of the processor.
apiVersion: v1
kind: Secret
metadata:
  name: loopfuse
type: Opaque
