"""Builds the query-entity pairs, the entity graph and their tables on Spark."""
