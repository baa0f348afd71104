"""A farm behind a client: a notebook's session, and the elements that `pool.launch` adds."""
