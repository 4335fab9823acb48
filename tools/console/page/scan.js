// The scan under way: how much it has seen, and which side it lacks.

import { ask, run } from "./control.js";
import { complain, confirm, toast } from "./dialogs.js";
import { $, percent, quoted, write } from "./dom.js";

/** `look_from` is in the frame of a camera that looks down a little: x right, y down, z ahead. */
export function sideOf([x, y, z]) {
  const across = x > 0.4 ? "right" : x < -0.4 ? "left" : "";
  if (z > 0.15) return `the far ${across} side`.replace("  ", " ");
  if (across) return `the ${across} side`;
  return y < -0.5 ? "the top" : y > 0.3 ? "the lower front" : "the front";
}

export function showScan(scan) {
  $("#scan").hidden = !scan;
  if (!scan) return;
  const { state, coverage, look_from: from } = scan;
  const advice = {
    lost: "The object is lost. Bring it back to where it was.",
    finishing: "Storing what was seen…",
  };
  const missing = from && `Still missing: ${sideOf(from)}. Turn it to the camera.`;
  write($("#scan-title"), `Scanning: ${percent(coverage)} seen`);
  write($("#scan-advice"), advice[state] ?? missing ?? "Turn the object slowly, or move round it.");
  $("#scan-advice").className = state === "lost" ? "error" : "quiet";
  $("#coverage").value = coverage;
  $("#scan-stop").disabled = $("#scan-cancel").disabled = state === "finishing";
  // On the dial the camera is at the bottom. Looking down, it sees the far side as higher up.
  const degrees = from && (Math.atan2(-from[0], 0.5 * from[1] - from[2]) * 180) / Math.PI;
  $("#missing").setAttribute("transform", from ? `rotate(${degrees})` : "scale(0)");
}

export async function startScan(track) {
  try {
    const { name, coverage } = await run("scan_start", { track });
    toast(`Stored the scan as ${quoted(name)}, ${percent(coverage)} seen`);
  } catch (error) {
    if (error.code !== "cancelled") complain(error);
  }
}

$("#scan-stop").onclick = () => ask("scan_stop").catch(complain);
$("#scan-cancel").onclick = () =>
  confirm({
    title: "Discard this scan?",
    text: "Nothing that it has seen will be stored.",
    verb: "Discard",
    act: () => ask("scan_cancel"),
  });
