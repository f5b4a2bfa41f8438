"""SQL: sqlglot parses a query, and these modules bind it to the logical nodes of a flow."""
