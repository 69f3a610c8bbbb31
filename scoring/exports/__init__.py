"""Files for the serving side."""
