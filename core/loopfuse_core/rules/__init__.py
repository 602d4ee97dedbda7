"""One rule a file, named as it is in the policy and in verdicts."""
