"""Which calls belong together, and what this process knows of each session."""
