"""A run's folder on disk, and the policy loaded from it."""
