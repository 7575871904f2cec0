"""A user's package, which knows jaxdet only by its public names."""
