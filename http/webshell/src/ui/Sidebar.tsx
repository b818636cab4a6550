import { signal } from "@preact/signals";
import {
  Archive,
  Bell,
  BellOff,
  CornerDownRight,
  GitFork,
  ListFilter,
  LogOut,
  Search,
  SquarePen,
  X,
} from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import type { Session } from "../api/types";
import { signOut } from "../state/auth";
import { useClient } from "../state/client";
import { canNotify, notifying, toggleNotifications } from "../state/notifications";
import { navigate, NEW_SESSION_URL, openSessionId, searchUrl, sessionUrl } from "../state/route";
import { activityOf, titleOf } from "../state/sessions";
import { formatMoment } from "../text/format";
import { Failure, IconButton, Loading, Logo } from "./controls";
import { useTask } from "./hooks";

/** On a narrow screen the sidebar is a drawer. */
export const drawerOpen = signal(false);

const closeDrawer = () => (drawerOpen.value = false);
matchMedia("(width < 48rem)").addEventListener("change", closeDrawer);

export function Sidebar() {
  const { sessions } = useClient();
  const { archived, title } = sessions.filter.value;
  const open = drawerOpen.value;
  const newSession = useRef<HTMLAnchorElement>(null);
  useEffect(() => void (open && newSession.current?.focus()), [open]);
  useEffect(() => closeDrawer, []);
  return (
    <>
      {open && <div class="scrim" onClick={closeDrawer} />}
      <aside class="sidebar" data-open={open} onKeyDown={({ key }) => key === "Escape" && closeDrawer()}>
        <header>
          <Logo />
          <strong>Greenroom</strong>
          <IconButton class="narrow-only" icon={X} label="Hide Sessions" onClick={closeDrawer} />
        </header>
        <div class="buttons" onClick={closeDrawer}>
          <a ref={newSession} class="button" href={NEW_SESSION_URL}>
            <SquarePen /> New Session
          </a>
          <a
            class="button"
            href={searchUrl({ query: title })}
            aria-label="Search messages"
            title="Search messages (Ctrl+K)"
          >
            <Search />
          </a>
        </div>
        <div class="filter">
          <label>
            <ListFilter />
            <input
              type="search"
              aria-label="Search titles"
              placeholder={archived ? "Filter the archive" : "Filter by title"}
              maxLength={256}
              value={title}
              onInput={(event) => sessions.search({ title: event.currentTarget.value })}
            />
          </label>
          <IconButton
            icon={Archive}
            label="Show archived Sessions"
            aria-pressed={archived}
            onClick={() => sessions.search({ archived: !archived })}
          />
        </div>
        <SessionLinks />
        <Account />
      </aside>
    </>
  );
}

function SessionLinks() {
  const { sessions } = useClient();
  const { archived, title } = sessions.filter.value;
  const [matching, cursor, problem] = [
    sessions.matching.value,
    sessions.cursor.value,
    sessions.problem.value,
  ];
  const whenEmpty = archived ? "Nothing is archived." : "No Sessions yet. Send a prompt to start one.";
  return (
    <nav aria-label="Sessions">
      {matching.map((session) => (
        <SessionLink key={session.sessionId} session={session} />
      ))}
      {problem ? (
        <Failure error={problem} retry={() => sessions.reload()} />
      ) : cursor ? (
        <button class="link" onClick={() => sessions.loadMore()}>
          Show older Sessions
        </button>
      ) : matching.length > 0 ? null : cursor === null ? (
        <p>{title.trim() ? "No title matches." : whenEmpty}</p>
      ) : (
        <Loading>Loading…</Loading>
      )}
      {title.trim() && (
        <button class="link" onClick={() => (navigate(searchUrl({ query: title })), closeDrawer())}>
          <Search /> Search messages instead
        </button>
      )}
    </nav>
  );
}

function SessionLink({ session }: { session: Session }) {
  const current = openSessionId.value === session.sessionId;
  return (
    <a href={sessionUrl(session.sessionId)} aria-current={current && "page"} onClick={closeDrawer}>
      <span class="title">{titleOf(session)}</span>
      <span class="agent">
        {session.parentSessionId ? <CornerDownRight /> : session.forkedFrom && <GitFork />}
        {session.agentId}
      </span>
      <Badge session={session} />
    </a>
  );
}

function Badge({ session }: { session: Session }) {
  const activity = activityOf(session);
  if (session.status === "failed") return <span class="badge error">Failed</span>;
  if (activity === "blocked") return <span class="badge warning">Needs approval</span>;
  if (activity === "running") return <span class="badge running">Running</span>;
  if (session.status === "closed") return <span class="badge">Closed</span>;
  if (session.activeTurn?.status === "failed") return <span class="badge error">Turn failed</span>;
  return <time>{formatMoment(session.updatedAt)}</time>;
}

function Account() {
  const { connection } = useClient();
  const identity = connection.identity.value;
  const [, run] = useTask();
  return (
    <footer>
      <span class="presence" data-online={connection.online} />
      <span class="actor">
        {identity?.actor}
        {identity && identity.tenant !== "default" && <small> · {identity.tenant}</small>}
      </span>
      {canNotify && (
        <IconButton
          icon={notifying.value ? Bell : BellOff}
          label="Notify me when a Session blocks or ends"
          aria-pressed={notifying.value}
          onClick={() => run(toggleNotifications)}
        />
      )}
      <IconButton icon={LogOut} label="Sign out" onClick={() => run(signOut)} />
    </footer>
  );
}
