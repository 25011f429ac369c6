"""The values, decisions and protocols that every other layer speaks in. It does no I/O."""
