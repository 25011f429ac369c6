"""Lets processes that use the same account see each other's requests, waits and cooldowns."""
