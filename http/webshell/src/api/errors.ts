import type { ErrorDetails } from "./types";

/** The server said no. Its message says what to do next. */
export class Refusal extends Error {
  constructor(readonly details: ErrorDetails) {
    super(details.message);
  }
}

export function isRefusal(error: unknown, ...codes: string[]): error is Refusal {
  return error instanceof Refusal && codes.includes(error.details.code);
}

export function isRetryable(error: unknown): boolean {
  return error instanceof Refusal && !!error.details.retryable;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
