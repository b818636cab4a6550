import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { messageOf } from "../api/errors";
import { toast } from "./Toast";

/** Runs what the user asked for, and shows a toast if it fails. `busy` is true meanwhile. */
export function useTask(): [busy: boolean, run: (task: () => Promise<unknown>) => Promise<void>] {
  const [busy, setBusy] = useState(false);
  async function run(task: () => Promise<unknown>) {
    setBusy(true);
    try {
      await task();
    } catch (error) {
      toast(messageOf(error));
    } finally {
      setBusy(false);
    }
  }
  return [busy, run];
}

/** Loads a value when the component mounts, and again on `retry`. */
export function useLoaded<T>(load: () => Promise<T>): { value?: T; error?: unknown; retry(): void } {
  const [outcome, setOutcome] = useState<{ value?: T; error?: unknown }>({});
  function retry() {
    setOutcome({});
    load().then(
      (value) => setOutcome({ value }),
      (error) => setOutcome({ error }),
    );
  }
  useEffect(retry, []);
  return { ...outcome, retry };
}

/** Something that is open for as long as the component is mounted and `inputs` stay the same. */
export function useOpened<T extends { close(): void }>(open: () => T, inputs: unknown[] = []): T {
  const opened = useMemo(open, inputs);
  useEffect(() => () => opened.close(), [opened]);
  return opened;
}

/** Reports on an element of the transcript at once, and whenever it comes near the screen or leaves. */
export function useNearScreen(report: (entry: IntersectionObserverEntry) => void, inputs: unknown[]) {
  const element = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const options = { root: element.current!.closest(".scroller"), rootMargin: "150%" };
    const observer = new IntersectionObserver((entries) => report(entries.at(-1)!), options);
    observer.observe(element.current!);
    return () => observer.disconnect();
  }, inputs);
  return element;
}
