"""The processor's own metrics and log records."""
