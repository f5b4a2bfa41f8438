"""Reading the data: counts and bounded samples."""
