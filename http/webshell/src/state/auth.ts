/** The sign-in token. It is no cookie: cookies ignore ports, and agents run servers on this host. */

import { signal } from "@preact/signals";
import { messageOf, Refusal } from "../api/errors";
import type { Issued } from "../api/types";
import { stored } from "./stored";

export const token = stored("token");
export const signingIn = signal(false);
export const signInProblem = signal("");

/** Trade a link's code, or a key, for a token. */
export async function signIn(secret: string): Promise<void> {
  signingIn.value = true;
  try {
    const issued: Issued = await post("sign-in", { body: JSON.stringify({ secret }) });
    token.value = issued.secret;
    signInProblem.value = "";
  } catch (error) {
    signInProblem.value = messageOf(error);
  } finally {
    signingIn.value = false;
  }
}

export async function signOut(): Promise<void> {
  await post("sign-out", { headers: { Authorization: `Bearer ${token.value}` } });
  forgetToken("");
}

export function forgetToken(problem: string): void {
  sessionStorage.clear(); // drafts
  signInProblem.value = problem;
  token.value = "";
}

async function post(path: string, { headers, body }: { headers?: Record<string, string>; body?: string }) {
  let response, answer;
  try {
    response = await fetch(`v1/auth/${path}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...headers },
      body,
    });
    answer = await response.json();
  } catch {
    throw new Error("The server did not answer. Check that it is running, then try again.");
  }
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}
