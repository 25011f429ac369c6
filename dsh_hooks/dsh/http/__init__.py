"""The HTTP routes that dsh's web server forwards to the host."""
