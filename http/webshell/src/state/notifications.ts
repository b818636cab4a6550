/** Browser notifications, for Sessions that block or end while nobody is looking at them. */

import { computed, signal } from "@preact/signals";
import type { Session } from "../api/types";
import { navigate, openSessionId, sessionUrl } from "./route";
import { activityOf, titleOf } from "./sessions";
import { stored } from "./stored";

export const canNotify = isSecureContext && "Notification" in window;

const permitted = signal(canNotify && Notification.permission === "granted");
const muted = stored("muted");

export const notifying = computed(() => permitted.value && !muted.value);

export async function toggleNotifications(): Promise<void> {
  muted.value = notifying.value ? "yes" : "";
  permitted.value = (await Notification.requestPermission()) === "granted";
  if (!permitted.value) throw new Error("Notifications are blocked. Allow them in this site's settings.");
}

export function announce(before: Session | undefined, after: Session): void {
  const news = newsOf(after);
  if (!notifying.value || !news || news.tag === (before && newsOf(before)?.tag)) return;
  if (!before && activityOf(after) === "idle") return; // an old Session that was only renamed, say
  if (document.hasFocus() && openSessionId.value === after.sessionId) return;
  try {
    // With one tag, several tabs make one notification.
    const notification = new Notification(titleOf(after), { ...news, icon: "assets/icon.svg" });
    notification.onclick = () => {
      focus();
      navigate(sessionUrl(after.sessionId));
      notification.close();
    };
  } catch {
    // Phones let only a service worker notify. `notify_url` is for them.
  }
}

function newsOf({ activeTurn: turn }: Session): { tag: string; body: string } | undefined {
  if (turn?.pendingActionId) return { tag: turn.pendingActionId, body: "Needs your approval" };
  if (turn?.completedAt) return { tag: turn.turnId, body: `Turn ${turn.status}` };
}
