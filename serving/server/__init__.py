"""`slatewise serve`: the scorer over HTTP, fed with the day's events."""
