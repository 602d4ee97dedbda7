"""What the app and the processor share: events in, Verdicts out, with no clock and no threads."""

SCOPE_NAME = "loopfuse"
"""The instrumentation scope of all our spans."""
