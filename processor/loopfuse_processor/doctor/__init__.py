"""`loopfuse doctor`: run a tiny app under the real instrumentation, and follow it all the way."""
