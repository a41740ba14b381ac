"""The parts of the engine that datasets and streams share."""
