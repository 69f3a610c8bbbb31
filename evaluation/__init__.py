"""Held-out figures, their intervals, and the gate that reads them."""
