// Requests to the gateway. Each carries the session's cookie and its proof.

const PROOF = "reach-csrf";

async function post(path, params) {
  const response = await fetch(`api/${path}`, {
    method: "POST",
    headers: { "content-type": "application/json", "x-reach-csrf": localStorage.getItem(PROOF) ?? "" },
    body: JSON.stringify(params, (_, value) => (value === "" ? undefined : value)),
  }).catch(() => {
    throw new Error("The gateway does not answer. Run `reach doctor`.");
  });
  if (response.ok) return response;
  const { message = `The gateway answered ${response.status}.` } = await response.json().catch(() => ({}));
  if (response.status === 401 && path !== "discover") dispatchEvent(new CustomEvent("logged-out", { detail: message }));
  throw new Error(message);
}

// A double would round a long account number, and an approver must see it as it is.
const exactly = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context ? JSON.rawJSON(context.source) : value;

export const ask = async (path, params = {}) => JSON.parse(await (await post(path, params)).text(), exactly);

export const download = async (path, params) => (await post(path, params)).blob();

export async function logIn(token) {
  localStorage.setItem(PROOF, (await ask("login", { token })).csrf);
}

export async function logOut() {
  await ask("logout");
  localStorage.removeItem(PROOF);
}
