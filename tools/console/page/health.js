// The service's status as tables, and its updates.

import { run } from "./control.js";
import { complain, confirm, toast } from "./dialogs.js";
import { $, capital, make, number, sync, write } from "./dom.js";

const unit = (value, name) => (value === null ? null : `${number(value)} ${name}`);
const spoken = (key) => key.replaceAll("_", " ");
const rowsOf = (table, words = (value) => value) =>
  Object.entries(table).map(([key, value]) => [capital(spoken(key)), words(value, key)]);

function duration(seconds) {
  const units = [[86400, "days"], [3600, "hours"], [60, "minutes"], [1, "seconds"]];
  const [size, name] = units.find(([size]) => seconds >= 2 * size) ?? units[3];
  return `${Math.floor(seconds / size)} ${name}`;
}

function text(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number") return number(value);
  if (value === null || value === undefined) return "–";
  if (typeof value !== "object") return value;
  const parts = Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join(": "));
  return parts.join(", ") || "none";
}

function tablesOf(status) {
  const service = { state: status.paused ? "paused" : status.state, up_for: duration(status.uptime_s) };
  if (!status.ready) return { Service: service };
  const { camera, memory, link, model, provider, precision, rejected_providers } = status;
  const { source, state, size, frames, dropped, outages } = camera;
  const stages = rowsOf(status.stages_ms, (ms) => unit(ms, "ms"));
  return {
    Service: {
      ...service,
      learns_by_itself: status.auto_learn,
      objects: memory.objects,
      unnamed: memory.provisional,
      memory_version: memory.version,
    },
    Camera: { state, source, size: size?.join(" × "), frames, dropped, outages },
    Speed: {
      rate: unit(status.fps, "frames/s"),
      latency: unit(status.latency_ms, "ms"),
      ...Object.fromEntries(stages),
    },
    Recognition: { model, provider, precision, rejected_providers, scans_on: status.scan_device.name },
    Workstation: { state: spoken(link.state), address: link.address, reason: link.reason },
    Waiting: status.queues,
  };
}

function fill(list, rows) {
  const row = ([name]) => make("div", {}, make("dt", {}, name), make("dd"));
  sync(list, rows, ([name]) => name, row, (node, [, value]) => write(node.lastChild, text(value)));
}

/** Null while the service does not answer: old figures would pass for new ones. */
export function showHealth(status) {
  const tables = status ? tablesOf(status) : { Service: { state: "no answer" } };
  const card = ([title]) => make("section.card.stack", {}, make("h2", {}, title), make("dl"));
  const update = (node, [, table]) => fill($("dl", node), rowsOf(table));
  sync($("#tables"), Object.entries(tables), ([title]) => title, card, update);
  $("#updates").hidden = !status?.updates;
  if (status?.updates) showUpdates(status.updates);
}

function showUpdates({ trusted, problem, highest, next_poll_s, ...rest }) {
  const untrusted = "No publisher is trusted yet. On the robot, run: firstsight ota trust ROOT.json";
  write($("#update-note"), problem ? capital(problem) : trusted ? "" : untrusted);
  $("#update-note").className = problem ? "error" : "quiet";
  const next_check = next_poll_s === null ? null : `in ${duration(next_poll_s)}`;
  fill($("#updates dl"), trusted ? rowsOf({ ...rest, next_check }) : []);
  $("#update").disabled = !trusted;
  $("#rollback").disabled = !rest.version;
}

function tell({ state, version, highest }) {
  const words = {
    installed: `Installed version ${version}`,
    up_to_date: `Version ${version} is the newest`,
    held_back: `Version ${highest} was rolled back, so it is not installed again`,
    rolled_back: version ? `Back at version ${version}` : "The update is removed",
  };
  toast(words[state] ?? capital(spoken(state)));
}

$("#update").onclick = async ({ target }) => {
  if (target.ariaBusy === "true") return;
  target.ariaBusy = "true";
  await run("update").then(tell, complain);
  target.ariaBusy = "false";
};
$("#rollback").onclick = () =>
  confirm({
    title: "Roll back the last update?",
    text: "The robot goes back to what it had before. What it learned itself stays.",
    verb: "Roll back",
    act: () => run("rollback").then(tell),
  });
