"""Refusing users' Python that reads outside state. This guards against mistakes, and is no sandbox."""
