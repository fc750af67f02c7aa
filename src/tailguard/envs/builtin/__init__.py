"""The tasks that come with tailguard."""
