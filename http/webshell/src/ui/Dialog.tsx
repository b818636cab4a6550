import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useTask } from "./hooks";

interface Props {
  title: string;
  verb: string;
  destructive?: boolean;
  onConfirm(form: FormData): Promise<unknown>;
  onClose(): void;
  children: ComponentChildren;
}

/** A modal form. It is open while it is mounted. */
export function Dialog({ title, verb, destructive, onConfirm, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [busy, run] = useTask();
  const close = () => dialog.current?.close();
  useLayoutEffect(() => {
    dialog.current!.showModal();
    dialog.current!.querySelector("input")?.select();
  }, []);

  function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    void run(() => onConfirm(new FormData(event.target as HTMLFormElement))).then(close);
  }

  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <form onSubmit={onSubmit}>
        <h2>{title}</h2>
        {children}
        <div class="buttons">
          <button type="button" class="button" onClick={close}>
            Cancel
          </button>
          <button class={`button ${destructive ? "destructive" : "primary"}`} disabled={busy}>
            {verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}
