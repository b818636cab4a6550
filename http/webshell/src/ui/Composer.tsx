import { ArrowUp, ListPlus, Square } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useClient } from "../state/client";
import { storageKey } from "../state/stored";
import { IconButton } from "./controls";
import { useTask } from "./hooks";

const hasKeyboard = matchMedia("(hover: hover)");

interface Props {
  /** Names the draft, which is kept for as long as the tab is. */
  draftId: string;
  placeholder: string;
  /** Missing if the viewer may only stop. */
  send?(text: string): Promise<unknown>;
  /** Given while a Turn runs, when what is sent is queued. */
  stop?(): Promise<unknown>;
  children?: ComponentChildren;
}

export function Composer({ draftId, placeholder, send, stop, children }: Props) {
  const { online } = useClient().connection;
  const [text, setText] = useDraft(draftId);
  const [sending, runSend] = useTask();
  const [stopping, runStop] = useTask();
  const field = useRef<HTMLTextAreaElement>(null);
  const canSend = online && !sending && !!send && text.trim() !== "";

  useEffect(() => void (hasKeyboard.matches && field.current?.focus()), []);
  useLayoutEffect(() => {
    const { style } = field.current!;
    style.height = "auto";
    style.height = `${field.current!.scrollHeight}px`;
  }, [text]);

  function onSubmit(event: Event) {
    event.preventDefault();
    // The draft stays until the server has it on disk.
    if (canSend) void runSend(() => send!(text).then(() => setText("")));
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && hasKeyboard.matches)
      onSubmit(event);
  }

  return (
    <form class="composer" onSubmit={onSubmit}>
      <textarea
        ref={field}
        aria-label="Prompt"
        rows={1}
        placeholder={placeholder}
        value={text}
        readOnly={sending}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={onKeyDown}
      />
      {children}
      {stop && send && text.trim() && (
        <IconButton class="send" type="submit" icon={ListPlus} label="Add to the queue" disabled={!canSend} />
      )}
      {stop ? (
        <IconButton
          key="stop"
          class="stop"
          icon={Square}
          label="Stop"
          disabled={!online || stopping}
          onClick={() => runStop(stop)}
        />
      ) : (
        <IconButton class="send" type="submit" icon={ArrowUp} label="Send" disabled={!canSend} />
      )}
    </form>
  );
}

function useDraft(draftId: string): [string, (text: string) => void] {
  const key = storageKey(`draft:${draftId}`);
  const [text, setText] = useState(() => sessionStorage.getItem(key) ?? "");
  function keep(text: string) {
    setText(text);
    sessionStorage.removeItem(key);
    try {
      if (text) sessionStorage.setItem(key, text);
    } catch {
      // Over the quota. It is still in the field.
    }
  }
  return [text, keep];
}
