"""What must outlive a processor, or be shared between replicas: incidents, stops and spend."""
