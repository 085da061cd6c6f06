// Mediabunny asks for this package, whose declarations TypeScript's own now have, and clash with.
