"""The config folder, read into typed settings."""
