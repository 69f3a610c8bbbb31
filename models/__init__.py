"""Networks, losses, baselines and the training loop: tensors in, tensors out."""
