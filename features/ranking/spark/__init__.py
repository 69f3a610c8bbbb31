"""Runs the ranking features over a whole log on Spark, and packs the training rows."""
