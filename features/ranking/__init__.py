"""The personal ranker's features, as NumPy code over users' histories and click statistics."""
