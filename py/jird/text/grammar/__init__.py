"""What a reply may say, as a grammar, and the tokens that may come next in one."""
