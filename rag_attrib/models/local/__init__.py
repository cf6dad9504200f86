"""The local causal model."""
