"""A job as physical nodes, with a server for each partition, for the analyzer to predict."""
