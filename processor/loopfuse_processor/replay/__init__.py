"""The Engine over recorded runs: `loopfuse replay`, and the reading that `calibrate` shares."""
