"""A harness for agents that run in this process."""
