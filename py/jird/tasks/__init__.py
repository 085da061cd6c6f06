"""What a loaded model does for its user."""
