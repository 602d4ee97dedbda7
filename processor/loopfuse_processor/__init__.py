"""The `loopfuse` command: the span processor and its tools."""
