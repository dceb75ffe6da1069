"""Everything that leans on the inner workings of JAX or XLA."""
