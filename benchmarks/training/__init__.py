"""Training a model's networks, and asking them about slides."""
