"""The actor-free agent: convex critics, and an action that is solved for."""
