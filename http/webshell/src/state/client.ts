/** All that lives as long as one sign-in. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { Connection } from "../api/connection";
import { forgetToken } from "./auth";
import { announce } from "./notifications";
import { SessionList } from "./sessions";

export interface Client {
  connection: Connection;
  sessions: SessionList;
  close(): void;
}

export function openClient(token: string): Client {
  const connection = new Connection(token, {
    onListChange: (change) => sessions.apply(change),
    onSignedOut: () => forgetToken("This sign-in has expired or was revoked. Sign in again."),
  });
  const sessions: SessionList = new SessionList(connection, announce);
  return { connection, sessions, close: () => connection.close() };
}

export const ClientContext = createContext<Client | undefined>(undefined);

export function useClient(): Client {
  return useContext(ClientContext)!;
}
