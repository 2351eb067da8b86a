// Every change to a key is confirmed in a dialog that names the key and keeps any error in view.
import { api } from "./api.js";
import { byId, html, show, visible } from "./dom.js";

const field = (label, name, value, attributes) => html("label", {}, label, html("input", { name, value: value ?? "", ...attributes }));
const text = (words) => html("p", {}, words);
const post = (action) => (key) => api(`/keys/${key.id}/${action}`, "POST");

const termFields = (key) => [
  field(`Quota, over its whole life${key ? ` (it has used ${key.used})` : ""}; empty for none`, "quota", key?.quota, { type: "number", min: 0 }),
  field("Queries a second; empty for no limit", "rate_limit", key?.rate_limit, { type: "number", min: 0.001, step: "any" }),
  field("Price of 1,000 queries", "price", key?.price ?? 0, { type: "number", min: 0, step: "any", required: "" }),
];

// Only what was edited is sent, so that another operator's change to the rest stands.
function editedTerms(form) {
  const edited = ["quota", "rate_limit", "price"].map((name) => form.elements[name]).filter((input) => input.value !== input.defaultValue);
  return Object.fromEntries(edited.map((input) => [input.name, input.value === "" ? null : Number(input.value)]));
}

const ACTIONS = {
  block: { verb: "Block", body: () => [text("Its queries are refused until you unblock it.")], run: post("block") },
  unblock: { verb: "Unblock", body: () => [text("It gets full answers again.")], run: post("unblock") },
  degrade: { verb: "Give labels only to", confirm: "Give labels only", body: () => [text("It gets no scores until you unblock it.")], run: post("degrade") },
  revoke: { verb: "Revoke", body: () => [text("This is final. Its log is kept.")], run: post("revoke") },
  watch: { verb: "Watch", body: () => [text("It is marked in the list until you dismiss its alerts. The client sees no change.")], run: post("watch") },
  change: { verb: "Change", confirm: "Save", body: termFields, run: (key, form) => api(`/keys/${key.id}`, "PATCH", editedTerms(form)) },
  dismiss: {
    verb: "Dismiss the alerts of",
    confirm: "Dismiss",
    body: () => [field("Why", "note", "", { required: "", maxlength: 1000 })],
    run: (key, form, data) => api(`/keys/${key.id}/dismiss`, "POST", { note: form.elements.note.value, raised_by: Number(data.raised) }),
  },
  create: {
    verb: "New key",
    confirm: "Create",
    body: () => [field("Name", "name", "", { required: "", maxlength: 100 }), ...termFields()],
    run: (_, form) => api("/keys", "POST", { name: form.elements.name.value.trim(), ...editedTerms(form) }),
  },
};

function fill(title, body, confirm, cancel) {
  show("dialog-title", title);
  byId("dialog-body").replaceChildren(...body);
  show("dialog-error");
  show("dialog-confirm", confirm);
  show("dialog-cancel", cancel);
  byId("dialog-confirm").hidden = !confirm;
}

export function ask(data, key, whenDone) {
  const { verb, confirm = verb, body, run } = ACTIONS[data.action];
  const dialog = byId("dialog"), form = byId("dialog-form"), confirmButton = byId("dialog-confirm");
  fill(key ? `${verb} “${visible(key.name)}” (key ${key.id})?` : verb, body(key), confirm, "Cancel");
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirmButton.disabled = true;
    try {
      const { secret, name } = await run(key, form, data);
      if (secret) fill(`The secret of “${visible(name)}”`, [text("Copy it now. It is never shown again."), html("code", {}, secret)], null, "Done");
      else dialog.close();
      whenDone();
    } catch (error) {
      show("dialog-error", `That failed: ${error.message}`);
    }
    confirmButton.disabled = false;
  };
  dialog.showModal();
}

byId("dialog-cancel").addEventListener("click", () => byId("dialog").close());
byId("dialog").addEventListener("close", () => byId("dialog-body").replaceChildren());
// The second half of a double click would land on whatever the first had put under the pointer.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("[data-action], dialog button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);
