"""Measurements: quality on real logs, and speed beside peers."""
