"""Declaring settings, and storing what users choose."""
