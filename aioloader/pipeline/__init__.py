"""The engine that carries samples through fetch, decode, transform and collate."""
