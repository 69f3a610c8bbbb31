"""A simulated shop, with known effects to find."""
