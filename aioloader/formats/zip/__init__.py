"""A zip, read in place as the folder that it would unpack to."""
