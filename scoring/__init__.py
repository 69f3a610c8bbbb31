"""Batch scoring: a release's models applied to requests, users and entities on Spark."""
