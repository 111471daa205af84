"""The configuration's classes, and their YAML."""
