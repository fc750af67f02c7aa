"""Built-in tasks, and adapters for users' simulators."""
