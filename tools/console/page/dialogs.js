// Questions to the operator, and word of how things went.

import { ask, latest } from "./control.js";
import { $, button, capital, crop, make } from "./dom.js";

export function toast(text) {
  const node = make("div.toast", {}, text);
  $("#toasts").append(node);
  setTimeout(() => node.remove(), 5000);
}

/** It stays until it is closed, or three newer ones have come. */
export function complain(error) {
  const close = button("Close", () => node.remove());
  const node = make("div.toast.bad", {}, make("span.grow", {}, capital(error.message)), close);
  $("#toasts").append(node);
  [...document.querySelectorAll(".toast.bad")].slice(0, -3).forEach((old) => old.remove());
}

/** Resolves to whether `act` was done. If that fails, the dialog stays and says why. */
function dialog({ title, text, verb, isDangerous, act }, ...fields) {
  const error = make("p.error", { role: "alert" });
  const cancel = button("Cancel", () => node.close());
  const go = make(isDangerous ? "button.danger" : "button.primary", {}, verb);
  const form = make("form.stack", {}, make("h2", {}, title), make("p.quiet", {}, text), fields);
  const node = make("dialog", { ariaLabel: title }, form);
  form.append(error, make("div.row.end", {}, cancel, go));
  return new Promise((resolve) => {
    let acting = null;
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (acting) return;
      [error.textContent, go.ariaBusy] = ["", "true"];
      acting = act().then(
        (outcome) => outcome !== false,
        (failure) => {
          if (node.open) error.textContent = capital(failure.message);
          else complain(failure);
          return false;
        },
      );
      if (await acting) node.close();
      else [acting, go.ariaBusy] = [null, "false"];
    };
    node.onclose = () => {
      node.remove();
      resolve(acting ?? false);
    };
    document.body.append(node);
    node.showModal(); // the focus goes to the field, or else to Cancel
  });
}

export const confirm = (question) => dialog({ isDangerous: true, ...question });

/** `act` gets the name. Known objects that match what is typed are offered, but for `own`. */
export function askName({ act, own, value = "", ...question }) {
  // Far above the service's limit: it refuses a long name, where a browser would cut it unseen.
  const input = make("input", { value, required: true, maxLength: 2000, ariaLabel: "Name", dir: "auto" });
  Object.assign(input, { autocomplete: "off", autocapitalize: "none", placeholder: "Name" });
  const offers = make("div.offers");
  const offer = ({ name, cover_webp }) =>
    button([crop(cover_webp), make("bdi", {}, name)], () => {
      input.value = name;
      input.focus();
    });
  const show = latest((page) => {
    const others = (page?.objects ?? []).filter(({ name }) => name !== own);
    offers.replaceChildren(...others.slice(0, 6).map(offer));
  });
  let timer;
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => show(ask("browse", { search: input.value, limit: 7 })), 150);
  };
  input.oninput();
  async function named() {
    const name = input.value.normalize("NFC").trim();
    if (!name) throw new Error("the name is empty");
    return act(name);
  }
  const asked = dialog({ ...question, act: named }, input, offers);
  input.select();
  return asked;
}
