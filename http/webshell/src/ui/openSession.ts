import { createContext } from "preact";
import type { Decisions } from "../state/decisions";

/** What Blocks need of the Session that they are shown in. */
export const OpenSession = createContext<{
  decisions?: Decisions;
  /** Given if the viewer may. */
  fork?(turnId: string): void;
  /** The Block that a search has led to. */
  found?: { id: string; marks: string[] };
}>({});
