"""Decides when each request of a route may go. docs/pacing.md explains the method."""
