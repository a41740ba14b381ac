"""Work and datasets on Ray. Importing this package imports no part of Ray."""
