"""The entity models' features: what queries led to which entities, and the recall of candidates."""
