"""Storage: the schema, connections and transactions, and one module for each database."""
