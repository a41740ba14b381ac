"""Video files, of which a clip needs only a part."""
