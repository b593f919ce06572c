"""Errors, files and terminal output, shared by every layer."""
