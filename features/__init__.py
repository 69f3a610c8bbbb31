"""Logs to features: DataFrames in and out, around the kernel."""
