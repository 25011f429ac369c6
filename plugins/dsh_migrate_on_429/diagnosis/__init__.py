"""Finding out why a request is refused again and again, by changing one thing at a time."""
