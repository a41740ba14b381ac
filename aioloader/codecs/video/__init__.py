"""Video files to clips, through PyAV."""
