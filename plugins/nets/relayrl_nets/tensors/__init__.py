"""Tensors that record what is done with them, and the gradients of what they recorded."""
