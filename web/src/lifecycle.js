// What a browser tells a page about its network and its tab. Node tells nothing.

/**
 * Returns a function that ends the watch.
 * @param {object} handlers
 * @param {() => void} handlers.wake The network is back, or the tab is shown or runs again.
 * @param {() => void} handlers.freeze The tab is about to stop running.
 * @param {() => void} handlers.leave The page is being left.
 */
export function watchLifecycle({ wake, freeze, leave }) {
  const { document } = globalThis;
  const watch = new AbortController();
  const options = { signal: watch.signal };
  globalThis.addEventListener?.("online", wake, options);
  globalThis.addEventListener?.("pagehide", leave, options);
  document?.addEventListener("visibilitychange", () => document.hidden || wake(), options);
  document?.addEventListener("resume", wake, options);
  document?.addEventListener("freeze", freeze, options);
  return () => watch.abort();
}
