"""The adapter for the real DeepSeek Harness, and the bridge that runs inside it."""
