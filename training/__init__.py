"""Trains each model, and chooses on validation how it is used."""
