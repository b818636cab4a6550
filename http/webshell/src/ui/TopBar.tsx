import { Menu } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useClient } from "../state/client";
import { openSessionId } from "../state/route";
import { activityOf } from "../state/sessions";
import { IconButton, Spinner } from "./controls";
import { drawerOpen } from "./Sidebar";

interface Props {
  title: string;
  subtitle?: ComponentChildren;
  children?: ComponentChildren;
}

/** A page's heading and controls, and under them the state of the connection. */
export function TopBar({ title, subtitle, children }: Props) {
  const { connection, sessions } = useClient();
  const othersBlocked = [...sessions.known.value.values()].some(
    (session) => session.sessionId !== openSessionId.value && activityOf(session) === "blocked",
  );
  return (
    <>
      <header class="top-bar">
        <IconButton
          class={`narrow-only ${othersBlocked ? "dotted" : ""}`}
          icon={Menu}
          label="Show Sessions"
          onClick={() => (drawerOpen.value = true)}
        />
        <hgroup>
          <h1>{title}</h1>
          {subtitle && <p>{subtitle}</p>}
        </hgroup>
        {children}
      </header>
      <div role="status">
        {connection.status.value === "reconnecting" && (
          <p class="banner">
            <Spinner />
            {connection.identity.value
              ? "Reconnecting… This page will catch up once the server answers."
              : "Connecting… If this lasts, check that the server runs and that any proxy passes WebSockets."}
          </p>
        )}
      </div>
    </>
  );
}
