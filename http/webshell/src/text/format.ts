const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];
const MAX_TITLE = 60;

export function formatBytes(bytes: number): string {
  const power = Math.max(0, Math.floor(Math.log10(bytes) / 3));
  return `${+(bytes / 1000 ** power).toFixed(1)} ${BYTE_UNITS[power]}`;
}

/** The time if that was today, or else the date. */
export function formatMoment(epochMs: number): string {
  const date = new Date(epochMs);
  return date.toDateString() === new Date().toDateString() ? TIME.format(date) : DATE.format(date);
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** A prompt's first line, short enough for a title. */
export function titleFrom(prompt: string): string {
  const line = prompt
    .trim()
    .split("\n", 1)[0]!
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  const characters = [...line.slice(0, 4 * MAX_TITLE)];
  return characters.length > MAX_TITLE ? `${characters.slice(0, MAX_TITLE).join("").trimEnd()}…` : line;
}
