import { signal, type Signal } from "@preact/signals";

/** A string that outlives the page, and that all its tabs share. Empty means none. */
export function stored(name: string): Signal<string> {
  const key = storageKey(name);
  const value = signal(localStorage.getItem(key) ?? "");
  value.subscribe((text) => (text ? localStorage.setItem(key, text) : localStorage.removeItem(key)));
  addEventListener("storage", () => (value.value = localStorage.getItem(key) ?? ""));
  return value;
}

/** Servers under different URL prefixes share an origin, and so its storage. */
export function storageKey(name: string): string {
  return `greenroom:${location.pathname}:${name}`;
}
