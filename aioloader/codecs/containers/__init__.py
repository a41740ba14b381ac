"""Audio files taken apart, to find every frame that they hold whatever their headers say."""
