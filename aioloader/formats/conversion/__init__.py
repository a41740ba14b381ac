"""For any table: reading the files that its columns name, and converting their values."""
