// A header, unlike a cookie, is never sent by another site's page; the tab forgets it on closing.
export const STORED_KEY = "mexmi-admin-key";
const PATIENCE_MS = 5000;

export class SignedOut extends Error {}

export async function api(path, method = "GET", content = undefined) {
  const headers = { "X-Auth-Token": sessionStorage.getItem(STORED_KEY), "Content-Type": "application/json" };
  const request = { method, headers, cache: "no-store", body: JSON.stringify(content), signal: AbortSignal.timeout(PATIENCE_MS) };
  const reply = await fetch(`/admin${path}`, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.status === 401) throw new SignedOut("That is not the admin key.");
  const answer = await reply.json().catch(() => ({ error: `The server answered ${reply.status}.` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}
