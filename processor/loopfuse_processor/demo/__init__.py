"""`loopfuse demo`: the whole path, offline."""
