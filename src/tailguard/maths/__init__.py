"""Pure functions that know no agent."""
