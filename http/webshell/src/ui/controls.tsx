/** The small pieces that every view is made of. */

import { CircleAlert, Info, LoaderCircle, TriangleAlert, type LucideIcon } from "lucide-preact";
import type { ComponentChildren, ComponentProps } from "preact";
import { messageOf } from "../api/errors";

type IconButtonProps = { icon: LucideIcon; label: string } & ComponentProps<"button">;

export function IconButton({ icon: Icon, label, class: extra = "", ...rest }: IconButtonProps) {
  return (
    <button type="button" class={`icon-button ${extra}`} aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}

export function Logo() {
  return <img class="logo" src="assets/icon.svg" alt="" />;
}

export function Spinner() {
  return <LoaderCircle class="spinner" />;
}

export function Loading({ children }: { children: string }) {
  return (
    <p class="loading" role="status">
      <Spinner /> {children}
    </p>
  );
}

const NOTICE_ICONS = { quiet: Info, warning: TriangleAlert, error: CircleAlert };

export function Notice({ tone, children }: { tone: keyof typeof NOTICE_ICONS; children: ComponentChildren }) {
  const Icon = NOTICE_ICONS[tone];
  return (
    <div class={`notice ${tone}`}>
      <Icon />
      <div>{typeof children === "string" ? withCode(children) : children}</div>
    </div>
  );
}

/** The server's messages put commands and settings in backticks. */
function withCode(message: string): ComponentChildren {
  return message.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? <code>{piece}</code> : piece));
}

export function Failure({ error, retry }: { error: unknown; retry(): void }) {
  return (
    <Notice tone="error">
      <span role="alert">{messageOf(error)}</span>{" "}
      <button class="link" onClick={retry}>
        Try again
      </button>
    </Notice>
  );
}

export function EmptyState(props: { icon: LucideIcon; title: string; children: ComponentChildren }) {
  return (
    <div class="empty">
      <props.icon />
      <h2>{props.title}</h2>
      {props.children}
    </div>
  );
}
