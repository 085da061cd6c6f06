// The scripts that the page fetches at their first use.

import { signal } from "@preact/signals";

/** The module from web/extras/NAME.ts, once `request` has brought it and `prepare` is done. */
export function extra<Module>(name: string, prepare?: (module: Module) => Promise<void>) {
  const address = new URL(`extras/${name}.js`, document.baseURI).href;
  const module = signal<Module | undefined>(undefined);
  let fetching = false;
  let failures = 0;

  async function request(): Promise<void> {
    if (fetching) return;
    fetching = true;
    try {
      // A browser remembers a failed import by its address.
      const imported: Module = await import(failures ? `${address}?attempt=${failures}` : address);
      await prepare?.(imported);
      module.value = imported;
      // On a first visit the service worker may come later, and it keeps only what passes through it.
      const workers = navigator.serviceWorker;
      if (!workers?.controller)
        workers?.addEventListener("controllerchange", () => fetch(address).catch(() => {}));
    } catch {
      fetching = false;
      failures++;
      addEventListener("online", request, { once: true });
    }
  }
  return { module, request };
}
