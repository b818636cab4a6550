/**
 * A double click, a double tap or a held Enter presses one button, once. By the second press another may have
 * taken its place: the next approval's Allow, Stop for Send, or the next entry's Withdraw.
 */

const DOUBLE_TAP_MS = 500;
const FINGER_PX = 30;

const touchScreen = matchMedia("(pointer: coarse)");
let last = { time: 0, x: 0, y: 0 };

export function ignoreRepeatedPresses(): void {
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKeyDown, { capture: true });
}

function onClick(event: MouseEvent): void {
  const { detail, x, y, target } = event;
  const time = Date.now();
  // `detail` counts a mouse's clicks, but cannot be relied on to count taps.
  const close = Math.abs(time - last.time) < DOUBLE_TAP_MS && Math.hypot(x - last.x, y - last.y) < FINGER_PX;
  last = { time, x, y };
  if ((detail > 1 || (touchScreen.matches && close)) && (target as Element).closest("button")) ignore(event);
}

function onKeyDown(event: KeyboardEvent): void {
  if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) ignore(event);
}

function ignore(event: Event): void {
  event.preventDefault();
  event.stopPropagation();
}
