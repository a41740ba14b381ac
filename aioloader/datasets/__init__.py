"""`Dataset`, its views and the datasets that need no file format."""
