import type { Usage } from "../api/types";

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

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

function formatDuration(ms: number): string {
  const seconds = Math.round(ms / 1000);
  if (seconds < 10) return `${Math.max(0.1, ms / 1000).toFixed(1)} s`;
  if (seconds < 60) return `${seconds} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${seconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Time, and tokens if the agent counts them. */
export function formatUsage({ durationMs, inputTokens = 0, outputTokens = 0 }: Partial<Usage>): string {
  const tokens = `${COMPACT.format(inputTokens)} tokens in, ${COMPACT.format(outputTokens)} out`;
  return [durationMs && formatDuration(durationMs), inputTokens + outputTokens > 0 && tokens]
    .filter(Boolean)
    .join(" · ");
}

/** The exact counts. */
export function describeUsage(usage: Partial<Usage>): string | undefined {
  if (!usage.inputTokens && !usage.outputTokens) return undefined;
  const count = (tokens = 0) => tokens.toLocaleString();
  const input = `${count(usage.inputTokens)} input tokens, ${count(usage.cachedTokens)} of them cached`;
  return `${input}\n${count(usage.outputTokens)} output tokens, ${count(usage.reasoningTokens)} of them reasoning`;
}
