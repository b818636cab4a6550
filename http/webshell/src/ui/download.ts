import type { Connection } from "../api/connection";
import type { Artifact } from "../api/types";

const FILE_LIFETIME = 60_000;

/** The browser fetches it, with a ticket, so it streams to disk at any size. */
export async function downloadArtifact(connection: Connection, artifact: Artifact): Promise<void> {
  const { id: artifactId, session_id: sessionId, revision } = artifact;
  const { secret: ticket } = await connection.request("tickets/create", { sessionId, artifactId });
  // Not the ticket's own URL, which may be on another origin: a failure there would replace this page.
  const path = `v1/agents/sessions/${sessionId}/artifacts/${artifactId}/content`;
  download(`${path}?${new URLSearchParams({ ticket, revision })}`, "");
}

export function downloadFile(file: File): void {
  const url = URL.createObjectURL(file);
  download(url, file.name);
  setTimeout(() => URL.revokeObjectURL(url), FILE_LIFETIME);
}

function download(href: string, name: string): void {
  Object.assign(document.createElement("a"), { href, download: name }).click();
}
