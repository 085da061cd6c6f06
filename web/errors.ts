export class JirdError extends Error {
  override name = "JirdError";
}

/** `name` is the Python class. */
export function named(name: string, message: string): JirdError {
  return Object.assign(new JirdError(message), { name });
}
