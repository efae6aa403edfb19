"""How each layer is built."""
