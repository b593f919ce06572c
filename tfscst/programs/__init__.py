"""Traced and compiled programs, kept on disk so that the next command starts sooner."""
