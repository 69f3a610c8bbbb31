"""The six jobs of a night. Their caller holds the lease."""
