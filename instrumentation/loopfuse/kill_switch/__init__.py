"""Taking Orders from the processor."""
