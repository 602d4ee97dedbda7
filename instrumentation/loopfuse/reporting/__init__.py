"""Getting events to the processor."""
