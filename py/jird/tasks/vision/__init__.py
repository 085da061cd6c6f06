"""Images in a chat."""
