"""Process configuration, hardware resources and OpenGL loading. Importing these modules has no side effects."""
