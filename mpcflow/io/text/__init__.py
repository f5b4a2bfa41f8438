"""What the readers of CSV and JSON share: text files, cut into blocks of records."""
