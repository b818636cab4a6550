import { Check, Copy } from "lucide-preact";
import { useState } from "preact/hooks";
import { IconButton } from "./controls";
import { useTask } from "./hooks";

const CONFIRMATION = 1500;

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [copied, setCopied] = useState(false);
  const [, run] = useTask();
  async function onCopy() {
    await copy(text);
    setCopied(true);
    setTimeout(() => setCopied(false), CONFIRMATION);
  }
  return (
    <IconButton icon={copied ? Check : Copy} label={copied ? "Copied" : label} onClick={() => run(onCopy)} />
  );
}

async function copy(text: string): Promise<void> {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP origins have only the old way.
  const supply = (event: ClipboardEvent) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (!copied) throw new Error("The browser would not copy. Select the text and copy it yourself.");
}
