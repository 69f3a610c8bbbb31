"""The commands that are not part of a night."""
