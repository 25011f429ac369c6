"""The host: it loads plugins, asks their hooks, and does the waiting that they decide on."""
