"""The store's own queries, which run through any connection, local or remote."""
