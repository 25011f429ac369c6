"""The plugins that are always installed. They use only the public API, as any other does."""
