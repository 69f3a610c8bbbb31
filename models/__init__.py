"""The networks, their losses and the baselines. They know nothing of Spark or of training."""
