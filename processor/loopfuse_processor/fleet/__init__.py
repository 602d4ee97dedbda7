"""Rules about many sessions at once."""
