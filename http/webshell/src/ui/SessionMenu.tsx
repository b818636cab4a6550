import {
  Archive,
  ArchiveRestore,
  Download,
  Ellipsis,
  Lock,
  Pencil,
  Search,
  Trash2,
  type LucideIcon,
} from "lucide-preact";
import { useState } from "preact/hooks";
import type { Session } from "../api/types";
import { useClient } from "../state/client";
import { exportSession } from "../state/export";
import { navigate, NEW_SESSION_URL, searchUrl } from "../state/route";
import { activityOf } from "../state/sessions";
import { IconButton, Spinner } from "./controls";
import { Dialog } from "./Dialog";
import { downloadFile } from "./download";
import { useTask } from "./hooks";

const MENU_ID = "session-menu";

export function SessionMenu({ session }: { session: Session }) {
  const { connection } = useClient();
  const { sessionId, status, capabilities: can } = session;
  const [dialog, setDialog] = useState<"rename" | "close" | "archive" | "delete">();
  const [busy, run] = useTask();
  const idle = activityOf(session) === "idle";
  const onClose = () => setDialog(undefined);

  const rename = (form: FormData) =>
    connection.command("sessions/rename", { sessionId, title: String(form.get("title")) });
  const close = () => connection.command("sessions/close", { sessionId });
  const archive = () => connection.command("sessions/archive", { sessionId });
  const unarchive = () => connection.command("sessions/unarchive", { sessionId });
  const remove = () =>
    connection.command("sessions/delete", { sessionId }).then(() => navigate(NEW_SESSION_URL));
  const save = () => exportSession(connection, session).then(downloadFile);

  const entry = (Icon: LucideIcon, label: string, onClick: () => void, enabled = true) => (
    <button
      popovertarget={MENU_ID}
      popovertargetaction="hide"
      disabled={!enabled || !connection.online}
      onClick={onClick}
    >
      <Icon /> {label}
    </button>
  );
  const active = status === "active";

  return (
    <>
      {busy && <Spinner />}
      <IconButton icon={Ellipsis} label="Session menu" popovertarget={MENU_ID} />
      <div id={MENU_ID} class="menu" popover="auto">
        {can.rename && entry(Pencil, "Rename", () => setDialog("rename"))}
        {entry(Search, "Search this Session", () => navigate(searchUrl({ query: "", sessionId })))}
        {entry(Download, "Export as Markdown", () => run(save))}
        {can.sessionClose && active && entry(Lock, "Close", () => setDialog("close"), idle)}
        {can.sessionArchive && active && entry(Archive, "Archive", () => setDialog("archive"), idle)}
        {can.sessionArchive && status === "closed" && entry(Archive, "Archive", () => run(archive))}
        {can.sessionUnarchive &&
          status === "archived" &&
          entry(ArchiveRestore, "Unarchive", () => run(unarchive))}
        {can.sessionDelete && entry(Trash2, "Delete", () => setDialog("delete"), idle)}
        {can.sessionDelete && !idle && <p>Stop the Turn to close, archive or delete.</p>}
      </div>
      {dialog === "rename" && (
        <Dialog title="Rename this Session" verb="Rename" onConfirm={rename} onClose={onClose}>
          <label class="field">
            Title
            <input
              name="title"
              defaultValue={session.title ?? ""}
              maxLength={256}
              autocomplete="off"
              required
            />
          </label>
        </Dialog>
      )}
      {dialog === "close" && (
        <Dialog title="Close this Session?" verb="Close" onConfirm={close} onClose={onClose}>
          <p>It stays readable, but takes no more prompts. It cannot be opened again.</p>
        </Dialog>
      )}
      {dialog === "archive" && (
        <Dialog
          title="Archive this Session?"
          verb="Archive"
          onConfirm={() => close().then(archive)}
          onClose={onClose}
        >
          <p>That also closes it for good. It stays readable in the archive, but takes no more prompts.</p>
        </Dialog>
      )}
      {dialog === "delete" && (
        <Dialog title="Delete this Session?" verb="Delete" destructive onConfirm={remove} onClose={onClose}>
          <p>Its messages and tool output are deleted for everyone. This cannot be undone.</p>
        </Dialog>
      )}
    </>
  );
}
