"""OpenAI's requests and responses, for jird.js. Each function takes a model and the body of a request."""
