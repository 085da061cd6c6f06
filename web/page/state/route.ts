// Where the user is. It lives in the fragment, so that a static host needs no rewrite rules.

import { computed, signal } from "@preact/signals";

const fragment = signal(location.hash);
addEventListener("hashchange", () => {
  fragment.value = location.hash;
});

export const view = computed(() => fragment.value.split("/")[1] || "chat");
/** The chat that is open. A new chat has no id until its first message. */
export const chatId = computed(() => (view.value === "chat" ? fragment.value.split("/")[2] : undefined));

export function go(path: string): void {
  location.hash = path;
  fragment.value = location.hash;
}

/** `go`, for a change that Back should not undo. */
export function redirect(path: string): void {
  history.replaceState(null, "", path);
  fragment.value = location.hash;
}

/** The chat to come back to from another view. */
export let lastChat = "#/";
fragment.subscribe((path) => {
  if (view.value === "chat") lastChat = path || "#/";
});
