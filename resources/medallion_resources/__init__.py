"""All that touches the outside. Importing this package loads nothing heavy."""
