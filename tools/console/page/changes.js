// What an operator can do to a stored object. Whatever cannot be undone is asked first.

import { ask } from "./control.js";
import { askName, confirm, toast } from "./dialogs.js";
import { button, counted, quoted } from "./dom.js";

/** The object as `show` gives it, or null. */
export const lookUp = (name) =>
  ask("show", { name, limit: 1 }).catch((error) => {
    if (error.code === "failed") return null;
    throw error;
  });

/** `changed` gets the object's new name, or null once it is gone. */
export function changeButtons({ name, views, provisional, origin, update_views }, changed) {
  if (origin === "update") return []; // only an update changes it
  const merge = (into) =>
    confirm({
      title: `Merge ${quoted(name)} into ${quoted(into)}?`,
      text: `That object gains this one's ${counted(views, "view")}. They cannot be parted again.`,
      verb: "Merge",
      async act() {
        await ask("merge", { name, into });
        toast(`Merged into ${quoted(into)}`);
        changed(into);
      },
    });
  const rename = () =>
    askName({
      title: `${provisional ? "Name" : "Rename"} ${quoted(name)}`,
      text: "Give it a new name, or that of the known object that it is.",
      verb: "Save",
      own: name,
      value: provisional ? "" : name,
      async act(newName) {
        if (newName !== name && (await lookUp(newName))) return merge(newName);
        const renamed = await ask("rename", { name, new_name: newName });
        toast(`Named ${quoted(renamed.name)}`);
        changed(renamed.name);
      },
    });
  const chooseTwin = () =>
    askName({
      title: `Which object is ${quoted(name)}?`,
      text: "Choose the known object that it belongs to.",
      verb: "Continue",
      own: name,
      act: async (into) => merge((await ask("show", { name: into, limit: 1 })).name),
    });
  const verb = provisional ? "Dismiss" : "Forget";
  const outcome = update_views ? "The update's views stay." : "The robot will no longer know it.";
  const forget = () =>
    confirm({
      title: `${verb} ${quoted(name)}?`,
      text: `This erases ${counted(views, "view")} for good. ${outcome}`,
      verb,
      async act() {
        await ask("forget", { name });
        toast(`Forgot ${quoted(name)}`);
        changed(null);
      },
    });
  return [
    provisional ? button("Name", rename, "primary") : button("Rename", rename),
    button("Merge", chooseTwin),
    button(verb, forget, "risky"),
  ];
}
