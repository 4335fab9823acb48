// Control requests, as docs/protocol.md describes them.

const POLL_TIMEOUT_MS = 8000;
const TIMEOUT_MS = 70000; // both are longer than the server's own

export class Refused extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

// A browser may forbid storage. The token then lasts as long as the page.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

let token = stored((storage) => storage.getItem("token")) ?? "";

/** From a whole address, or by itself. */
export function setToken(text) {
  token = text.split("token=").pop().replace(/[^\w-]/g, "");
  stored((storage) => storage.setItem("token", token));
}

export async function ask(command, fields = {}) {
  const isPolled = command === "status" || command === "snapshot";
  let reply;
  try {
    const response = await fetch("control", {
      method: "POST",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: JSON.stringify({ command, ...fields }),
      signal: AbortSignal.timeout(isPolled ? POLL_TIMEOUT_MS : TIMEOUT_MS),
    });
    reply = await response.json();
  } catch {
    const message = "the console does not answer; check the network, and that it still runs";
    throw new Refused({ code: "no_console", message });
  }
  if (!reply.ok) throw new Refused(reply.error);
  return reply.result;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The result of the job that a request starts, once it is on disk. */
export async function run(command, fields) {
  const { job } = await ask(command, fields);
  for (let wait = 100; ; wait = Math.min(2 * wait, 1000)) {
    await sleep(wait);
    const { state, result, error } = await ask("job", { job });
    if (state === "failed") throw new Refused(error);
    if (state === "done") return result;
  }
}

/** Calls `show(result, error)` for only the latest call, as replies may overtake each other. */
export function latest(show) {
  let calls = 0;
  return async (request) => {
    const call = ++calls;
    const [result, error] = await request.then(
      (value) => [value, null],
      (failure) => [null, failure],
    );
    if (call === calls) return show(result, error);
  };
}
