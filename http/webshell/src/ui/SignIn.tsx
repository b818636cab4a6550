import { useState } from "preact/hooks";
import { signIn, signingIn, signInProblem } from "../state/auth";
import { Logo, Notice } from "./controls";

export function SignIn() {
  const [secret, setSecret] = useState("");
  function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    void signIn(secret.replace(/^.*#code=/, "")); // a whole link will do too
  }
  return (
    <main class="sign-in">
      <form onSubmit={onSubmit}>
        <Logo />
        <h1>Sign in to Greenroom</h1>
        <p>
          Run <code>greenroom link</code> on the server and open the link that it prints, or paste a key.
        </p>
        <div role="alert">{signInProblem.value && <Notice tone="error">{signInProblem.value}</Notice>}</div>
        <label class="field">
          Key or link
          <input
            type="password"
            autocomplete="off"
            placeholder="gr_key_…"
            required
            autofocus
            value={secret}
            onInput={(event) => setSecret(event.currentTarget.value)}
          />
        </label>
        <button class="button primary" disabled={signingIn.value}>
          {signingIn.value ? "Signing in…" : "Sign in"}
        </button>
      </form>
    </main>
  );
}
