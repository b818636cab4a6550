import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import { IconButton } from "./controls";

const LIFETIME = 10_000;

const message = signal("");
let timer: number | undefined;

/** Says that something failed. */
export function toast(text: string): void {
  message.value = text;
  clearTimeout(timer);
  timer = setTimeout(() => (message.value = ""), LIFETIME);
}

export function Toast() {
  if (!message.value) return null;
  return (
    <div class="toast" role="alert">
      <span>{message.value}</span>
      <IconButton icon={X} label="Dismiss" onClick={() => (message.value = "")} />
    </div>
  );
}
