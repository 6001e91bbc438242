"""Pedestrian detection in JAX and Flax."""
