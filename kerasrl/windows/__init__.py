"""What Windows does in its own way. Every module here can be imported on any system."""
